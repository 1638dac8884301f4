"""What loading imports, and what a file may leave out."""

import json
import subprocess
import sys

import polars as pl
import pytest

import foldwise as fw
from tests.fitted.make_fixtures import FORMAT_1

ROWS = json.loads((FORMAT_1 / "rows.json").read_text())
TRAINING = ("engines", "families", "features", "auditing", "selection", "decision", "explain", "report")

PREDICT = """
import json, pathlib, sys
import foldwise as fw
from foldwise.cli import main

folder, table, out = map(pathlib.Path, sys.argv[1:])
for path in sorted(folder.glob("*.fw")):
    model, rows = fw.load(path), json.loads((folder / "rows.json").read_text())
    model.predict(rows), model.predict_frame(table), repr(model)
    try:
        main(["predict", str(path), str(table), "--coverage", "0.8", "--out", str(out)])
    except SystemExit as stop:
        assert not stop.code
    print(path.stem, *sorted({name.split(".")[1] for name in sys.modules if name.startswith("foldwise.")}))
"""

TOY_FAMILY = """
import sys
import foldwise as fw
from foldwise.store.records import RECORD_TYPES

fw.load(sys.argv[1])
assert "foldwise.families" not in sys.modules
known = RECORD_TYPES.pop("constant")

class Finder:
    def find_spec(self, name, *_):
        if name == "foldwise.families":
            RECORD_TYPES["constant"] = known

sys.meta_path.insert(0, Finder())
print(fw.load(sys.argv[1]).classes)
"""


def run(script, *arguments):
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert not result.returncode, result.stderr
    return result.stdout


def test_loading_and_predicting_import_nothing_that_trains(tmp_path):
    pl.DataFrame(ROWS).write_csv(tmp_path / "rows.csv")
    lines = [line.split() for line in run(PREDICT, FORMAT_1, tmp_path / "rows.csv", tmp_path / "out.csv").splitlines()]
    assert [name for name, *_ in lines] == [path.stem for path in sorted(FORMAT_1.glob("*.fw"))]
    for name, *packages in lines:
        assert "models" in packages and set(packages).isdisjoint(TRAINING), (name, packages)


def test_a_record_that_only_the_families_define_is_found():
    assert run(TOY_FAMILY, FORMAT_1 / "baseline.fw") == "[1 2 3]\n"


def test_a_model_has_out_of_fold_rows_or_their_totals():
    with pytest.raises(ValueError, match="neither out-of-fold rows"):
        fw.load(FORMAT_1 / "linear.fw").fitted.with_results(out_of_fold=None)
