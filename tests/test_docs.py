"""The docs' links lead somewhere, and their code runs."""

import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.cli import main

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
TUTORIAL = DOCS / "tutorial.md"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# Only defaults change, so every option that an example states is used as written.
quick_fit = partial(fw.fit, effort="quick", models=["linear", "tree"], folds=2, diagnostics=False)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return [body for kind, body in FENCE.findall(page.read_text("utf-8")) if kind == language]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def run_python(page, names):
    for number, code in enumerate(blocks(page, "python"), 1):
        exec(compile(code, f"{name_of(page)}, block {number}", "exec"), names)


def customers():
    random = np.random.default_rng(0)
    age = random.uniform(18, 80, 200)
    plan = random.choice(["basic", "plus", "pro"], 200)
    return pl.DataFrame({"age": age, "plan": plan, "churn": age + random.normal(0, 10, 200) > 60})


def pipeline_names():
    """Writes the files that the pipeline's pages read, and gives the names that they take for granted."""
    table = customers()
    new = table.drop("churn").head(5)
    for name in ("customers.csv", "orders.csv"):
        table.write_csv(name)
    table.rename({"churn": "fraud"}).write_csv("payments.csv")
    new.write_csv("new.csv")
    model = quick_fit(table, "churn")
    model.save("model.fw")
    return {"fw": fw, "table": table, "new": new, "model": model}


def estimator_names():
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 2))
    y = (X.sum(axis=1) + random.normal(size=120) > 0).astype(int)
    return {
        "X": X,
        "y": y,
        "labels": y,
        "queries": X[:5],
        "X_new": X[:40] + 0.1,
        "y_new": y[:40],
        "batches": [(random.poisson(2, (4, 6)), ["ham", "spam"] * 2)] * 2,
        "tree": fw.DecisionTreeClassifier(random_state=0).fit(X, y),
        "vote": fw.KernelVoteClassifier().fit(X, y),
    }


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if page != TUTORIAL and blocks(page, "python")], ids=name_of)
def test_examples_run(page, monkeypatch, capsys):
    if any("import onnxruntime" in code for code in blocks(page, "python")):
        pytest.importorskip("onnxruntime", reason="onnxruntime has no build for Python 3.15")
    monkeypatch.setattr(fw, "fit", quick_fit)
    run_python(page, estimator_names() | ({} if page.parent.name == "estimators" else pipeline_names()))
    assert bool(capsys.readouterr().out) == any("print(" in code for code in blocks(page, "python"))


def test_the_tutorial_runs_as_written_and_shows_what_it_prints(capsys):
    names = {}
    run_python(TUTORIAL, names)
    printed = capsys.readouterr().out
    assert [shown for shown in blocks(TUTORIAL, "text") if shown not in printed] == []

    # What its prose says of the results.
    before, after = names["summary"], names["model"].summary()
    assert "cannot separate" in before["verdict"]
    assert after["test"]["log_loss"] == before["test"]["log_loss"]
    assert after["test"]["precision"] < before["test"]["precision"]

    for command in blocks(TUTORIAL, "sh")[0].splitlines():
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(command)[1:])
        assert stop.value.code == 0, command
    assert pl.read_csv("scored.csv")["prediction"].to_list() == names["model"].predict(names["new"]).tolist()
