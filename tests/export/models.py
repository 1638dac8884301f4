"""Small models of a mixed table, put together from their parts so that a test chooses every member."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

import foldwise as fw
from benchmarks.export_runtimes import largest_gap
from foldwise.families import FAMILIES
from foldwise.families.base import Sample
from foldwise.features.fitting import fit_encoder
from foldwise.models.blend import Blend, Member
from foldwise.models.decision.record import Decision
from foldwise.pipeline.new_data import labelled_rows
from foldwise.table.options import Reading
from foldwise.table.sources import read_table

ROWS = 400
TASKS = ("binary", "multiclass", "regression")
KINDS = {"code": "category", "shop": "category", "start": "date", "end": "date"}


@cache
def mixed_table(task):
    random = np.random.default_rng(0)
    size, count, shop = random.normal(size=ROWS), random.integers(-2, 3, ROWS), random.integers(0, 80, ROWS)
    colour, code, flag = random.integers(0, 3, ROWS), random.integers(0, 4, ROWS), random.random(ROWS) < 0.5
    start, wait = random.uniform(-4e8, 1.8e9, ROWS), random.integers(0, 9, ROWS)
    signal = size * count + size + colour + np.sin(shop) + flag + (code == 2) + wait / 4 + start / 1e9
    moments = pl.Series((start * 1e6).astype("datetime64[us]"))
    columns = {
        "size": pl.Series(size / 3),
        "flag": pl.Series(flag),
        "count": pl.Series(count),
        "answer": pl.Series(np.where(random.random(ROWS) < 0.5, "Yes", "No")),
        "colour": pl.Series(np.array(["dark red", "café", "true"])[colour]),
        "code": pl.Series(code * 10),
        "shop": pl.Series([f"shop {number}" for number in shop]),
        "start": moments,
        "end": pl.Series((start // 86_400 + wait).astype("datetime64[D]")),
    }
    for name in ("size", "flag", "colour", "end"):
        columns[name] = columns[name].scatter(np.sort(random.choice(ROWS, 30, replace=False)), None)
    rank = signal.argsort().argsort() / ROWS
    labels = {"binary": np.where(rank > 0.6, "yes", "no"), "multiclass": (rank * 4).astype(int), "regression": signal}
    return pl.DataFrame(columns | {"y": labels[task]})


def quick_fit(table, models=("linear",), **options):
    options = {"effort": "quick", "folds": 2, "test_size": 0, "split": "random", "threads": 1} | options
    return fw.fit(table, "y", models=models, keep=[name for name in table.columns if name != "y"], **options)


@cache
def plain_fit(task):
    return quick_fit(mixed_table(task), types=KINDS).fitted


def assembled(fitted, table, *candidates, encoder=None, weighted=False):
    """`fitted` with equal members for these (family, settings), and no calibration."""
    rows, _ = labelled_rows(read_table(table, Reading()), None, fitted.schema, fitted.target, None)
    encoders, members = [], []
    weight = 1.0 + np.arange(len(rows)) % 3 if weighted else None
    for index, (name, settings) in enumerate(candidates):
        learned, matrix = encoder(rows, 0) if encoder else fit_encoder(FAMILIES[name].encoder, rows, 0)
        sample = Sample(matrix, learned.categorical(matrix.shape[1]), rows.y, weight, len(fitted.target.classes))
        encoders.append(learned)
        predictor = FAMILIES[name].fit(sample, [settings], index, 1)[0].predictor
        members.append(Member(name, name, 1 / len(candidates), index, predictor))
    return replace(
        fitted.with_pipeline(blend=Blend(tuple(encoders), tuple(members)), decision=Decision()), insights=None
    )


def mixed_model(task, *candidates, **options):
    return assembled(plain_fit(task), mixed_table(task), *candidates, **options)


def assert_agrees(found, fitted, rows, tolerance=1e-9):
    expected = fw.Model(fitted).predict_frame(rows, threads=1)
    assert found.columns == expected.columns
    assert largest_gap(found, expected) < tolerance
    if expected.width > 1:
        best = np.sort(expected.drop("prediction").to_numpy())
        is_clear = best[:, -1] - best[:, -2] > tolerance
        assert found["prediction"].filter(is_clear).to_list() == expected["prediction"].filter(is_clear).to_list()
