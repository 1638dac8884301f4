"""Write the model files that every later version must open: `python tests/fitted/make_fixtures.py [NAME...]`.

A file that exists is never replaced. Delete it first, and only while its format is unreleased.
"""

import json
import logging
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import foldwise as fw
from foldwise.families import FAMILIES
from foldwise.families.base import Sample
from foldwise.features.fitting import fit_encoder
from foldwise.fitted.results import OutOfFold
from foldwise.models.blend import Blend, Member
from foldwise.models.encoders import CrossedEncoder
from foldwise.models.neighbors.index import Clusters
from foldwise.pipeline.new_data import labelled_rows
from foldwise.store.archive import FORMAT_VERSION
from foldwise.store.records import fields_of
from foldwise.table.sources import read_table

FOLDER = Path(__file__).parent / f"format-{FORMAT_VERSION}"
FORMAT_1 = FOLDER.with_name("format-1")
COVERAGE = 0.8
TYPES = {"size": "number", "price": "number", "member": "boolean", "joined": "date", "seen": "date", "note": "text"}
TYPES |= {"plan": "category", "town": "category"}

_TREES = {"max_depth": 3, "min_leaf_rows": 20}
_BOOSTING = {"boosting": {"rounds": 8, "max_leaves": 4, "learning_rate": 0.4}}
_KNN = {"n_neighbors": 5, "max_rows": 40}
_NETWORK = "network"
# For each file: its target, and the options of `fit`.
CASES = {
    "baseline": ("grade", {"models": "baseline"}),
    "linear": ("left", {"models": {"linear": {"penalty": 3.0}}, "calibration": "sigmoid", "costs": {"fn": 4}}),
    "linear-regression": ("spend", {"models": {"linear": {"penalty": 3.0}}}),
    "bayes": (
        "grade",
        {"models": {"bayes": {"trust": 0.5}}, "calibration": "temperature", "metric": "balanced_accuracy"},
    ),
    "tree": ("left", {"models": {"tree": _TREES}, "calibration": "isotonic", "min_recall": 0.8}),
    "knn": ("left", {"models": {"knn": _KNN | {"metric": "manhattan"}}, "calibration": "none", "metric": "f1"}),
    "knn-clusters": ("spend", {"models": {"knn": _KNN | {"weights": "distance"}}}),
    "svm": ("grade", {"models": {"svm": {"landmarks": 24}}, "costs": [[0, 1, 4], [1, 0, 1], [9, 1, 0]]}),
    "svm-regression": ("spend", {"models": {"svm": {"kernel": "poly", "coef0": 1.0, "max_rows": 30}}}),
    "svm-weighed": ("spend", {"models": {"svm": {"weigh": True, "screen": True, "max_rows": 60}}}),
    "adaboost": ("left", {"models": {"adaboost": {"rounds": 6}}, "min_precision": 0.7}),
    "forest": ("left", {"models": {"forest": _TREES | {"trees": 4, "column_share": 1.0}}, "prevalence": 0.05}),
    "boosting": ("grade", {"models": _BOOSTING, "prevalence": {1: 0.7, 2: 0.2, 3: 0.1}}),
    "boosting-crosses": ("spend", {"models": _BOOSTING}),
    "boosting-in-time": ("left", {"models": _BOOSTING, "split": "time", "time": "seen", "metric": "mcc"}),
    "network": ("grade", {"models": _NETWORK}),
    "network-regression": ("spend", {"models": _NETWORK}),
    "ensemble": ("left", {"models": _BOOSTING}),
}
_WITH_INSIGHTS = ("ensemble", "linear-regression")


def customers(rows, seed):
    """Every column type, with gaps, and a target for each task."""
    random = np.random.default_rng(seed)
    size, price = random.normal(5, 2, rows).round(2), random.uniform(1, 9, rows).round(2)
    member, plan, town, mood = (random.integers(0, count, rows) for count in (2, 3, 30, 2))
    joined = np.datetime64("2020-01-01") + random.integers(0, 700, rows)
    seen = np.datetime64("2022-01-01T00:00:00") + random.integers(0, 3e7, rows)
    signal = size * price / 10 + member + 2 * (plan == 1) + 4 * mood + 2 * (town % 3 == plan)
    spend = signal + random.normal(size=rows) * np.where(member, 1.5, 0.1)
    columns = {
        "size": size,
        "price": [f"{value:.2f}".replace(".", ",") for value in price],
        "member": member.astype(bool),
        "joined": [f"{day:%d/%m/%Y}" for day in joined.tolist()],
        "seen": seen.astype(str),
        "note": [f"{random.choice(['tea', 'café', '茶'])} was {('bad', 'very good')[one]}" for one in mood],
        "plan": np.array(["basic", "plus", "l'été"])[plan],
        "town": [f"town {code}" for code in town],
    }
    gaps = [pl.when(pl.int_range(rows) % 23 != place).then(name) for place, name in enumerate(columns)]
    targets = {"spend": spend, "left": np.where(spend > 7, "yes", "no"), "grade": 1 + np.digitize(spend, [5.5, 8.5])}
    return pl.DataFrame(columns).select(gaps).hstack(pl.DataFrame(targets))


def input_rows():
    rows = customers(12, seed=1).select(*TYPES).to_dicts()
    strange = {"size": -1e9, "member": "perhaps", "seen": "1969-12-31", "note": "Unheard of!", "town": "Atlantis"}
    return [*rows, rows[-1] | strange, dict.fromkeys(TYPES)]


def answers(model, data):
    """All that a model says of some rows, as plain values."""
    found = {"predictions": model.predict(data).tolist()}
    if model.classes is None:
        return found | {"intervals": model.predict_interval(data, COVERAGE).tolist()}
    sets = model.predict_set(data, COVERAGE).tolist()
    return found | {"probabilities": model.predict_proba(data).tolist(), "sets": sets}


def _with_clusters(fitted):
    """A fit makes these only for tables too large to keep."""

    def clustered(member):
        index = member.predictor.index
        centres = index.rows[:3].astype(np.float64)
        homes = np.linalg.norm(index.rows[:, None] - centres, axis=2).argmin(axis=1).astype(np.uint16)
        index = replace(index, clusters=Clusters(centres, homes, 2, 0.9))
        return replace(member, predictor=replace(member.predictor, index=index))

    members = tuple(clustered(member) if member.family == "knn" else member for member in fitted.blend.members)
    return fitted.with_pipeline(blend=replace(fitted.blend, members=members))


def _with_crosses(fitted, data):
    """A fit keeps these only where they win."""
    rows, _ = labelled_rows(read_table(data), None, fitted.schema, fitted.target, None)
    encoder, matrix = fit_encoder(CrossedEncoder, rows, 0)
    sample = Sample(matrix, encoder.categorical(matrix.shape[1]), rows.y, None, 0)
    (fit,) = FAMILIES["boosting"].fit(sample, [_BOOSTING["boosting"]], 0, 1)
    return fitted.with_pipeline(blend=Blend((encoder,), (Member("boosting", "boosting", 1.0, 0, fit.predictor),)))


def _with_others(fitted, data):
    """A search's ensemble is too large to keep. Of these encoders, all but one learned from the same rows."""
    others = [_fit(data, "left", "linear"), _fit(data, "left", "bayes"), _fit(data[:600], "left", "forest")]
    encoders, members = [], []
    for share, one in zip((0.4, 0.3, 0.1, 0.2), (fitted, *others), strict=True):
        members += [
            replace(own, weight=share * own.weight, encoder=len(encoders) + own.encoder) for own in one.blend.members
        ]
        encoders += one.blend.encoders
    return fitted.with_pipeline(blend=Blend(tuple(encoders), tuple(members)))


def _fit(data, target, name, **options):
    usual = {"types": TYPES, "keep": list(TYPES), "split": "random", "folds": 3, "effort": "quick"}
    options = usual | (options or {"models": CASES[name][1]["models"]})
    fitted = fw.fit(data, target, **options).fitted
    families = {member.family for member in fitted.blend.members}
    assert name.partition("-")[0] in {*families, "ensemble"}, f"{name} lost to {families}"
    return fitted


def _fitted(name):
    target, options = CASES[name]
    data = customers(1500 if name in ("boosting-crosses", *_WITH_INSIGHTS) else 900, seed=0).select(*TYPES, target)
    fitted = _fit(data, target, name, **options)
    if name == "ensemble":
        fitted = _with_others(fitted, data)
    if name == "knn-clusters":
        fitted = _with_clusters(fitted)
    if name == "boosting-crosses":
        fitted = _with_crosses(fitted, data)
    few = OutOfFold(**{field: array[:10] for field, array in fields_of(fitted.results.out_of_fold).items()})
    fitted = fitted.with_results(out_of_fold=few)
    return fitted if name in _WITH_INSIGHTS else replace(fitted, insights=None, regions=None)


def main(names):
    logging.disable(logging.WARNING)  # the rows have new categories on purpose
    FOLDER.mkdir(exist_ok=True)
    if not (FOLDER / "rows.json").exists():
        (FOLDER / "rows.json").write_text(json.dumps(input_rows(), indent=0) + "\n")
    rows = json.loads((FOLDER / "rows.json").read_text())
    for name in names:
        if not (path := FOLDER / f"{name}.fw").exists():
            model = fw.Model(_fitted(name))
            path.with_suffix(".json").write_text(json.dumps(answers(model, pl.DataFrame(rows, strict=False))) + "\n")
            model.save(path)
            print(f"{path.name}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
