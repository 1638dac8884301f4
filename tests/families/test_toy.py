"""A new family takes one file and one line. Both are added to a copy of the package, which new processes then use."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foldwise
from benchmarks.export_runtimes import in_duckdb, in_onnx, largest_gap

FIT = """
import json, foldwise as fw
from foldwise.families.base import Problem
from foldwise.selection.plan import make_plan
model = fw.fit("rows.csv", "y", models="toy", effort="quick", folds=3, threads=1)
model.save("model.fw")
model.predict_frame("rows.csv").write_parquet("fitted.parquet")
by_default = repr(make_plan(None, Problem(model.fitted.objective, 300, 3, "quick")))
print(json.dumps(model.summary() | {"enters_by_default": "'toy'" in by_default}))
"""
LOAD = """
import foldwise as fw
model = fw.load("model.fw")
model.predict_frame("rows.csv").write_parquet("loaded.parquet")
model.report("report.html")
model.export("model.sql")
model.export("model.onnx")
print(model.explain("rows.csv").summary()["sampled_share"])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    families = shutil.copytree(Path(foldwise.__file__).parent, folder / "foldwise") / "families"
    shutil.copy(Path(__file__).with_name("toy.py"), families)
    listing = families / "__init__.py"
    listing.write_text(listing.read_text("utf-8").replace('    "tree",\n', '    "toy",\n    "tree",\n'), "utf-8")

    random = np.random.default_rng(0)
    codes, (first, second) = random.integers(0, 3, 300), random.normal(size=(2, 300))
    columns = {"first": first + codes, "second": second - codes % 2, "colour": random.choice(["red", "blue"], 300)}
    pl.DataFrame(columns | {"y": np.array(["a", "b", "c"])[codes]}).write_csv(folder / "rows.csv")
    for name, script in (("fit", FIT), ("load", LOAD)):
        environment = os.environ | {"PYTHONPATH": str(folder)}
        output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=environment)
        (folder / f"{name}.json").write_bytes(output)
    return folder


def test_it_enters_the_search(folder):
    summary = json.loads((folder / "fit.json").read_text())
    assert summary["enters_by_default"]
    assert [member["family"] for member in summary["members"]] == ["toy"]


def test_another_process_loads_it_and_explains_it_exactly(folder):
    assert pl.read_parquet(folder / "loaded.parquet").equals(pl.read_parquet(folder / "fitted.parquet"))
    assert json.loads((folder / "load.json").read_text()) == 0


def test_the_report_uses_its_words(folder):
    page = (folder / "report.html").read_text("utf-8")
    assert "Ship the nearest centroid" in page
    assert "Each class claims the points nearest to its mean." in page


def test_its_sql_agrees(folder):
    found = in_duckdb((folder / "model.sql").read_text("utf-8"), pl.read_csv(folder / "rows.csv"))
    assert largest_gap(found, pl.read_parquet(folder / "fitted.parquet")) < 1e-9


def test_its_onnx_graph_agrees(folder):
    found = in_onnx(folder / "model.onnx", pl.read_csv(folder / "rows.csv"), ["a", "b", "c"])
    assert largest_gap(found, pl.read_parquet(folder / "fitted.parquet")) < 1e-9
