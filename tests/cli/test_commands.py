import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from sklearn.datasets import load_breast_cancer

import foldwise as fw
from foldwise.cli.fitting import demo_table
from foldwise.families import FAMILIES

LABELS = ["[/bold] :smile:", "=cmd"]
FIT = ["fit", "data.csv", "--target", "kind", "--effort", "quick", "--models", "boosting"]


@pytest.fixture
def run(run):
    rows = [f"{row:04},{row % 2 * 10 + row / 50},{LABELS[row % 2]}" for row in range(100)]
    Path("data.csv").write_text("\n".join(["id,size,kind", *rows]))
    return run


@pytest.fixture
def small_blocks(monkeypatch):
    for module in ("formats", "formats.text"):
        monkeypatch.setattr(f"foldwise.table.{module}.BLOCK_BYTES", 512)


def modules_after(*arguments):
    script = "import atexit, sys, foldwise.cli; atexit.register(lambda: print(*sys.modules)); foldwise.cli.main()"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return set(result.stdout.splitlines()[-1].split())


def test_fit_predict_evaluate(run):
    printed = run(*FIT, "--drop", "id", "--positive", LABELS[0]).out
    assert f"positive class '{LABELS[0]}'" in printed
    assert "standard error" in printed
    predictions = pl.read_csv(
        io.StringIO(run("predict", "model.fw", "data.csv", "--carry", "id").out), infer_schema=False
    )
    assert predictions.columns == ["id", "prediction", "proba_=cmd", f"proba_{LABELS[0]}"]
    assert predictions["id"].to_list() == [f"{row:04}" for row in range(100)]
    assert predictions["prediction"].to_list() == [LABELS[0], "'=cmd"] * 50
    run("predict", "model.fw", "data.csv", "--out", "out.parquet")
    assert pl.read_parquet("out.parquet")["prediction"].to_list() == LABELS * 50
    assert json.loads(run("evaluate", "model.fw", "data.csv", "--json").out)["accuracy"] == 1
    assert "roc_auc" in run("evaluate", "model.fw", "data.csv").out


def test_json_is_the_summary_and_flags_reach_it(run):
    grid = '{"boosting": {"rounds": [3, 6]}}'
    summary = json.loads(run(*FIT, "--json", "--models", grid, "--types", "size=category", "--folds", "3").out)
    assert summary == fw.load("model.fw").summary()
    assert (summary["columns"]["size"], summary["fits"]) == ("category", 2 * 3 + 1)


def test_demo(run, monkeypatch):
    monkeypatch.setattr("foldwise.selection.plan.FAMILIES", {name: FAMILIES[name] for name in ("baseline", "boosting")})
    source = load_breast_cancer()
    assert demo_table().columns[:-1] == source.feature_names.tolist()
    assert demo_table().rows() == [
        (*row, source.target_names[code]) for row, code in zip(source.data, source.target, strict=True)
    ]
    assert json.loads(run("demo", "--json").out)["test"]["roc_auc"] > 0.97
    assert fw.load("demo.fw").classes.tolist() == ["benign", "malignant"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "absent.csv", "--target", "kind"], "Cannot read 'absent.csv'"),
        (["fit", "data.csv", "--target", "colour"], "no column 'colour'"),
        (["fit", "data.csv", "--target", "colour", "--out", "absent/model.fw"], "folder does not exist"),
        (["fit", "broken.parquet", "--target", "kind"], "Cannot read 'broken.parquet'"),
        ([*FIT, "--out", "data.csv"], "an input of this run"),
        ([*FIT, "--types", "size"], "a column and its type"),
        ([*FIT, "--models", "{boosting"], "not valid JSON"),
        (["predict", "model.fw", "data.csv", "--out", "model.fw"], "an input of this run"),
        (["predict", "model.fw", "data.csv", "--out", "broken.parquet", "--carry", "key"], "no column 'key'"),
        (["predict", "model.fw", "*.csv", "--out", "data.csv"], "an input of this run"),
        (["predict", "model.fw", "data.csv", "--out", "out.xlsx"], "Cannot write a .xlsx file"),
        (["audit", "model.fw", "--target", "kind"], "of another format"),
        (["predict", "data.csv", "model.fw"], "not a foldwise model"),
        (["evaluate", "cut.fw", "data.csv"], "is damaged"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(run, tmp_path, arguments, cause):
    run(*FIT, "--models", "baseline")
    Path("cut.fw").write_bytes(Path("model.fw").read_bytes()[:-1])
    Path("broken.parquet").write_text("not a table")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(*arguments, code=2)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert cause in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_ctrl_c_is_a_quiet_exit_with_no_file(run, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("foldwise.engines.trees.boosting.boost", interrupt)
    assert "Traceback" not in run(*FIT, code=130).err
    assert not Path("model.fw").exists()


def test_long_work_shows_progress_on_stderr(run, monkeypatch):
    monkeypatch.setattr("foldwise.cli.progress.SECONDS_BETWEEN_LINES", 0)
    assert "Cross-validating boosting" in run(*FIT).err


def test_commands_import_only_what_they_use(run):
    assert run("--version").out.startswith("foldwise ")
    assert not modules_after("--help") & {"numpy", "polars", "numba", "sklearn"}
    run(*FIT)
    assert not modules_after("predict", "model.fw", "data.csv") & {"sklearn", "pandas", "pyarrow", "chardet"}


def test_audit_prints_types_and_findings_and_fit_agrees(run):
    printed = " ".join(run("audit", "data.csv", "--target", "kind").out.split())
    assert "identifier 'id' number 'size'" in printed
    assert "Dropped. To overrule: --keep id." in printed
    audited = json.loads(run("audit", "data.csv", "--target", "kind", "--group", "id", "--json").out)
    assert audited["split"]["column"] == "id"
    assert audited.items() <= json.loads(run(*FIT, "--group", "id", "--json").out).items()


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_predict_streams_standard_input_row_for_row(run, monkeypatch, small_blocks, out):
    run(*FIT)
    rows = [f"{row:05};{row % 2 * 10},5" if row % 9 else ";" for row in range(1, 400)]
    content = gzip.compress("\n".join(["", "Export", "^id$;SIZE", *rows, ";", ""]).encode("utf-16"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert "'size' is missing in 44 of 399 rows" in run("predict", "model.fw", "-", "--carry", "^id$", "--out", out).err
    written = pl.read_parquet(out) if out.endswith("parquet") else pl.read_csv(out, infer_schema=False)
    assert written["^id$"].to_list() == [row.partition(";")[0] or None for row in rows]
    assert all(label.lstrip("'") == LABELS[int(key) % 2] for key, label, *_ in written.rows() if key)
    assert written["prediction"].count() == 399
