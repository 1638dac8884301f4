"""Tables for the explanations' tests, and models of them that are fitted once."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

import foldwise as fw
from foldwise.models.blend import Blend

STUDENTS = pl.DataFrame({"x1": [1, 2, 2, 3, 3, 4, 3, 6], "x2": [3, 1, 3, 2, 4, 3, 5, 3]})
MARKS, PASSED = [10, 7, 10, 11, 15, 12, 16, 15], [0, 0, 0, 0, 1, 1, 1, 1]


def fit(data, target, models, **options):
    defaults = {"effort": "quick", "split": "random", "test_size": 0, "folds": 3, "calibration": "none"}
    return fw.fit(data, target, models=models, **defaults | options)


@cache
def shop(rows=240):
    """A column of every kind, in no order of kinds; and a target for each task."""
    random = np.random.default_rng(0)
    city, age, member = random.integers(3, size=rows), random.uniform(20, 70, rows), random.random(rows) < 0.4
    joined, is_glad = np.datetime64("2020-01-01") + random.integers(900, size=rows), random.random(rows) < 0.5
    filler = random.choice(list("abcdefghij"), (rows, 8))
    table = pl.DataFrame(
        {
            "city": np.array(["Rome", "Oslo", "Lima"])[city],
            "note": [" ".join(["great" if glad else "awful", *row]) for glad, row in zip(is_glad, filler, strict=True)],
            "age": age,
            "joined": joined,
            "branch": [f"b{code}" for code in random.integers(30, size=rows)],
            "member": member,
            "paid": joined + random.integers(60, size=rows),
            "noise": pl.Series(np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows)), nan_to_null=True),
        }
    )
    spend = 0.2 * age + 3 * (city == 1) + 2 * member + 2 * is_glad + random.normal(size=rows)
    tiers = np.array(["low", "mid", "top"])[np.digitize(spend, [10, 13.5])]
    return table, {"regression": spend, "binary": np.where(spend > 11, "big", "small"), "multiclass": tiers}


@cache
def shop_model(task, family):
    table, targets = shop()
    options = {"positive": "big"} if task == "binary" else {}
    return fit(table, targets[task], [family], types={"note": "text"}, **options)


def blended(*models):
    """The first model, predicting with all their members in unequal shares."""
    encoders, members, shares = [], [], np.arange(1, len(models) + 1)
    for model, share in zip(models, shares / shares.sum(), strict=True):
        blend = model.fitted.blend
        members += [
            replace(one, weight=share * one.weight, encoder=one.encoder + len(encoders)) for one in blend.members
        ]
        encoders += blend.encoders
    return fw.Model(models[0].fitted.with_pipeline(blend=Blend(tuple(encoders), tuple(members))))
