"""TreeSHAP against LightGBM's and XGBoost's, on the very same trees.

LightGBM grows them. They are copied into our form and into XGBoost's, so that all three must also give the same values.
"""

import json
import re
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import xgboost

from benchmarks import report
from benchmarks.race import OURS, entrants, fastest_peer, race
from foldwise.explain.exact import prepare_forest, tree_shap
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import FLAG_BITS, LEAF, NODE, SET_BYTES
from foldwise.models.trees.search import BINS

TRAINING_ROWS = 10_000
# Columns, trees, leaves, and the rows to explain.
# A model surveys its trees once, but only the last case leaves that out.
CASES = {
    "stumps": (28, 300, 2, 10_000),
    "6 leaves": (28, 300, 6, 2_000),
    "31 leaves": (28, 100, 31, 1_000),
    "127 leaves": (28, 100, 127, 200),
    "1,000 leaves": (28, 20, 1_000, 100),
    "few columns": (4, 100, 63, 1_000),
    "wide": (500, 100, 31, 1_000),
    "one row": (28, 100, 31, 1),
    "one row, surveyed before": (28, 100, 31, 1, True),
}


def _table(columns: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    # XGBoost compares in float32, where these values and the thresholds between them keep their order.
    features = np.round(random.normal(size=(TRAINING_ROWS, columns)) * 16) + 1_000
    scores = (features - 1_000) / 16
    signal = scores @ (1 / np.arange(1, columns + 1)) + scores[:, 0] * scores[:, 1] + np.sin(2 * scores[:, 2])
    return features, signal + random.normal(size=TRAINING_ROWS) / 2


def _nodes_of(tree: dict[str, Any]) -> Iterator[tuple[dict[str, Any], int]]:
    """Level by level, each with its left child's place, or -1."""
    nodes = [tree["tree_structure"]]
    for node in nodes:
        yield node, len(nodes) if "left_child" in node else -1
        nodes += [node[side] for side in ("left_child", "right_child") if side in node]


def _ours(trees: list[Any], columns: int) -> TreeEnsemble:
    nodes, values = [], []
    for node, left in (entry for tree in trees for entry in tree):
        if left < 0:
            nodes.append((node["leaf_count"], len(values), LEAF))
            values.append([node["leaf_value"]])
        else:
            nodes.append((node["threshold"], left, node["split_feature"] << FLAG_BITS))
    roots, outputs = np.cumsum([0, *map(len, trees)]), np.zeros(len(trees), np.int64)
    no_levels = np.zeros((0, SET_BYTES), np.uint8), np.zeros(0, np.int64), np.zeros((0, BINS))
    return TreeEnsemble(columns, np.zeros(1), roots, outputs, np.array(nodes, NODE), np.array(values), *no_levels)


def _xgboost(trees: list[Any], features: np.ndarray, threads: int) -> xgboost.Booster:
    shell = xgboost.train({"base_score": 0}, xgboost.DMatrix(features[:2], label=[0, 0]), len(trees))
    model = json.loads(shell.save_raw("json"))
    for own, tree in zip(model["learner"]["gradient_booster"]["model"]["trees"], trees, strict=True):
        parents = {left + side: place for place, (_, left) in enumerate(tree) if left > 0 for side in (0, 1)}
        own["tree_param"]["num_nodes"] = str(len(tree))
        own |= dict.fromkeys(("base_weights", "loss_changes"), [0.0] * len(tree))
        own |= dict.fromkeys(("default_left", "split_type"), [0] * len(tree))
        own |= {
            "parents": [parents.get(place, 2**31 - 1) for place in range(len(tree))],
            "left_children": [left for _, left in tree],
            "right_children": [left + (left > 0) for _, left in tree],
            "split_indices": [node.get("split_feature", 0) for node, _ in tree],
            "split_conditions": [float(node.get("threshold", node.get("leaf_value"))) for node, _ in tree],
            "sum_hessian": [float(node.get("internal_count", node.get("leaf_count"))) for node, _ in tree],
        }
    return xgboost.Booster({"nthread": threads}, model_file=bytearray(json.dumps(model), "utf-8"))


def _runners(
    columns: int, count: int, leaves: int, rows: int, is_surveyed: bool = False, *, threads: int
) -> dict[str, Any]:
    features, target = _table(columns)
    settings = {"num_leaves": leaves, "min_data_in_leaf": 3, "max_bin": 31, "num_threads": threads, "verbose": -1}
    light = lightgbm.train(settings, lightgbm.Dataset(features, target), count)
    trees, asked = [list(_nodes_of(tree)) for tree in light.dump_model()["tree_info"]], features[:rows]
    ours, other = _ours(trees, columns), _xgboost(trees, features, threads)
    surveyed = prepare_forest(ours) if is_surveyed else None
    return {
        OURS: lambda: tree_shap(ours, surveyed or prepare_forest(ours), asked, np.ones((rows, 1)), threads),
        "LightGBM": partial(light.predict, asked, pred_contrib=True, num_threads=threads),
        "XGBoost": lambda: other.predict(xgboost.DMatrix(asked, nthread=threads), pred_contribs=True),
    }


def run(options: Namespace) -> str:
    lines, ratios, names = [], {}, []
    for name, case in CASES.items():
        columns, count, leaves, rows, *_ = case
        if re.search(options.only or "", name):
            runners = entrants(_runners(*case, threads=options.threads), options)
            runners[OURS]()
            times, values = race(runners, options.seconds / 2)
            ratios[name], names = fastest_peer(times)[1], list(times)
            apart = max(np.abs(found[:, :columns] - values[OURS]).max() for found in values.values())
            sizes = f"{count} x {leaves:,}", f"{rows:,} x {columns}"
            lines.append(
                [name, *sizes, *map(report.seconds, times.values()), f"**{ratios[name]:.1f}x**", f"{apart:.0e}"]
            )
            report.progress(*lines[-1])
    header = ["case", "trees x leaves", "rows x columns", *names, "ratio", "largest difference"]
    setting = (
        report.setting(options.threads, ("numba", "lightgbm")).removesuffix(".") + f", xgboost {xgboost.__version__}."
    )
    return "\n\n".join([setting, f"- Against the faster peer: {report.summary(ratios)}.", report.table(header, lines)])
