"""Bring the JSON tree of an older model file up to the current format, one format at a time.

An upgrade knows names in files and no class, so it holds however the code changes. A released one is never edited.
"""

import ast
import re
from collections.abc import Callable

from foldwise.store.records import Json

# Any other name only changes its case, from OutOfFold to out_of_fold.
_NAMES_IN_FORMAT_2 = {
    "Fitted": "model",
    "WeighedEncoder": "weighted_encoder",
    "Formula": "arithmetic_feature",
    "Statistic": "crossed_target_encoding",
    "Summaries": "target_encoding_and_lsa",
    "MixedBayes": "naive_bayes",
    "AveragedTrees": "forest",
    "NeighborVote": "nearest_neighbors",
    "Clusters": "neighbor_clusters",
    "Calibrated": "kernel_classifier",
    "KernelRegression": "kernel_regressor",
    "Expansion": "kernel_expansion",
    "Kernel": "kernel_function",
    "WeightedVote": "adaboost",
    "Loss": "boosting_loss",
    "Expectation": "expected_outcomes",
    "Spread": "residual_scale",
    "Comparison": "split_comparison",
    "Standing": "leaderboard_row",
    "Dependence": "partial_dependence",
    "Rules": "tree_rules",
    "Dots": "plot_points",
    "Picture": "plot_panel",
}
_KEYS_IN_FORMAT_2 = {
    "constant": {"response": "prediction"},
    "out_of_fold": {"truth": "y", "response": "prediction"},
    "scaler": {"gappy": "has_missing"},
    "vocabulary": {"rarity": "idf"},
    "target_encoding_and_lsa": {"effects": "target_encodings"},
    "crossed_target_encoding": {"effects": "means"},
    "neighbor_clusters": {"homes": "labels"},
    **{f"{kind}_encoder": {"summaries": "embedding"} for kind in ("tree", "crossed", "dense", "linear", "weighted")},
}
_MAX_SOURCE, _MAX_RANGE = 2_000, 1_000


def _from_format_1(tree: Json) -> Json:
    """Format 1 named records after classes, had no record for the pipeline, and kept options as Python source."""

    def upgraded(name: str, fields: dict[str, Json]) -> Json:
        if name == "Axis":
            name = "cross_axis" if "origin" in fields else "plot_axis"
        elif name == "Rule":
            name = "tree_rule" if "conditions" in fields else "decision_rule"
        name = _NAMES_IN_FORMAT_2.get(name) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        keys = _KEYS_IN_FORMAT_2.get(name, {})
        fields = {keys.get(key, key): item for key, item in fields.items()}
        if name == "model":
            pipeline = {key: fields.pop(key) for key in ("schema", "target", "blend", "decision")}
            fields = {"pipeline": {"type": "pipeline", "fields": pipeline}} | fields
        elif name == "results":
            fields["options"] = {"mapping": _options_from_source(fields["options"]["mapping"])}
        return {"type": name, "fields": fields}

    return _map_records(tree, upgraded)


def _options_from_source(sources: dict[str, str]) -> dict[str, Json]:
    """The source was a literal, perhaps with ranges in it, or else the option's own name."""
    options = {}
    for name, source in sources.items():
        # The command line stored every flag, also those that were left out.
        if source in ("None", "{}", "[]", "()") or (name in ("pad_rows", "rename_repeats") and source == "False"):
            continue
        try:
            options[name] = _option_tree(ast.parse(source[: _MAX_SOURCE + 1], mode="eval").body)
        except (SyntaxError, TypeError, ValueError):
            options[name] = {"type": "omitted_option", "fields": {}}
    return options


def _option_tree(node: ast.expr) -> Json:
    match node:
        case ast.Dict(keys, values):
            pairs = [[_option_tree(key), _option_tree(item)] for key, item in zip(keys, values, strict=True) if key]
            return {"type": "option_mapping", "fields": {"items": pairs}}
        case ast.List(items) | ast.Tuple(items):
            return list(map(_option_tree, items))
        case ast.Call(ast.Name("range"), bounds):
            if not (numbers := range(*map(ast.literal_eval, bounds)))[_MAX_RANGE:]:
                return list(numbers)
    return ast.literal_eval(node)


_UPGRADES = (_from_format_1,)
FORMAT_VERSION = len(_UPGRADES) + 1


def upgrade(tree: Json, version: int) -> Json:
    """The tree of a file in format `version`, as the current format would hold it."""
    for step in _UPGRADES[version - 1 :]:
        tree = step(tree)
    return tree


def _map_records(node: Json, change: Callable[[str, dict[str, Json]], Json]) -> Json:
    """Replace each record by `change(its name, its fields)`, innermost first."""
    match node:
        case {"type": str(name), "fields": dict(fields)}:
            return change(name, {key: _map_records(item, change) for key, item in fields.items()})
        case {"mapping": dict(items)}:
            return {"mapping": {key: _map_records(item, change) for key, item in items.items()}}
        case [dict() | list() | None, *_]:  # a list of strings or numbers holds no record, and can be very long
            return [_map_records(item, change) for item in node]
    return node
