import re

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.report.bubbles import pies
from foldwise.report.explanations import explanations_view
from foldwise.report.regions import level_labels, regions_view

DOTS = re.compile(r'<g id="dots">\s*<path|class="speck"')
DENSITY = re.compile(r'<g id="density">\s*<path')


def fit(columns, target, **options):
    return fw.fit(pl.DataFrame(columns), target, **{"models": ["linear"], "effort": "quick", "folds": 2} | options)


@pytest.mark.parametrize("columns", ["a", "ab"])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_dots_take_store_rows_and_a_density_stands_in_for_them(classes, columns):
    *values, noise = np.random.default_rng(0).normal(size=(len(columns) + 1, 200))
    value, table = sum(values) + noise, dict(zip(columns, values, strict=True))
    target = np.digitize(value, [0, 1][: classes - 1]) if classes else value
    safe, whole = fit(table, target), fit(table, target, store_rows=True)
    assert DOTS.search(page := whole.report().html) and not DENSITY.search(page)
    for page in (safe.report().html, whole.report(rows=False).html):
        assert DENSITY.search(page) and not DOTS.search(page) and "left out of this page" in page
        assert ('class="crowd"' in page) == (not classes)


def test_the_page_names_the_rule_that_colours_it(models):
    fitted = models["binary"].fitted
    assert "where its chance is above 20.0%" in models["binary"].report().html
    for drawing in regions_view(fitted.regions, rows=True)["drawings"]:
        assert drawing.picture.lesson and any(mark.path and mark.style == "boundary" for mark in drawing.curves)


def test_no_colour_stands_for_two_classes():
    random, codes = np.random.default_rng(0), np.arange(360) % 12
    columns = {"a": codes % 4 + random.normal(size=360) / 3, "b": codes // 4 + random.normal(size=360) / 3}
    fitted = fit(columns, [f"k{code}" for code in codes]).fitted
    charts = explanations_view(fitted.insights, fitted.target)["dependence"]
    assert charts and not [mark for chart in charts for mark in chart.marks if re.search(r"\bc\d", mark.style)]


def test_long_levels_stand_in_a_key():
    assert level_labels(["Oslo", "Rome"]) == (["Oslo", "Rome"], "")
    assert level_labels(["Oslo", "Rio de Janeiro"])[0] == ["A", "B"]
    assert "Rio de Janeiro" in level_labels(["Oslo", "Rio de Janeiro"])[1]


def test_a_slice_turns_by_its_share():
    _, quarter = pies(np.array([0.5]), np.array([0.5]), np.array([10.0]), np.array([[0.75], [0.25]]))
    assert quarter.startswith("M400.0 300.0L400.0 290.0") and quarter.endswith(" 410.0 300.0z")
