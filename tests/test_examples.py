import html
import re
import runpy
import sys
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))
# What each page must say, in order. The figures of the first two were worked out without foldwise.
EXPECTED = {
    "noisy_line": ["λ = 0", "84.0% 95.8%", "λ = 1", "80.0% 100%", "100% 79.2%", "80.0% 100%"],
    "students": [f"100% M is {answer}" for answer in ("“fail”", "“pass”", "“fail”", "undecided", "", "undecided")],
    "leak": ["A column gives the answer away", "closing_fee", "It was dropped"],
    # The rule that costs 5 a review and 200 a miss flags from 5 / 205.
    "fraud": ["Predicting “fraud”", "Ship", "A class is rare", "0.0244"],
}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_an_example_runs_and_writes_its_page(script, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path / "out")])
    runpy.run_path(str(script), run_name="__main__")
    pages = list((tmp_path / "out").glob("*.html"))
    assert pages and capsys.readouterr().out
    words = " ".join(html.unescape(re.sub("<[^>]*>", " ", pages[0].read_text("utf-8"))).split())
    assert re.search(".*".join(map(re.escape, EXPECTED[script.stem])), words)


def test_the_fraud_rule_costs_less_than_every_simple_one(tmp_path, capsys):
    runpy.run_path(str(SCRIPTS[0].with_name("fraud.py")))["main"](tmp_path)
    costs = dict(re.findall(r"^  (\S.*?) +([\d.]+)$", capsys.readouterr().out, re.MULTILINE))
    by_rule = float(costs.pop("those above 2.4% (the rule)"))
    assert len(costs) == 3 and by_rule < 0.7 * min(map(float, costs.values()))
