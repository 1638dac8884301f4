import numpy as np
import polars as pl
import pytest

from foldwise.explain.keywords import without_words
from foldwise.table.inputs import Inputs, Words
from tests.explain.tables import fit, shop


@pytest.mark.parametrize("family", ["linear", "boosting", "network"])
@pytest.mark.parametrize("task", ["regression", "binary"])
def test_the_words_that_push_each_way_lead_for_any_model(task, family):
    table, targets = shop()
    value = table["note"].str.contains("great").to_numpy() + targets["regression"] / 20
    model = fit(table.select("note", "age"), value > 1 if task == "binary" else value, [family], types={"note": "text"})
    words = model.explain().keywords.sort("effect")
    assert (words["word"][0], words["word"][-1]) == ("awful", "great") and words["effect"][0] < 0 < words["effect"][-1]
    assert words["rows"].min() >= 5 and "these raise" in model.explain().text()
    assert "Which words matter" in model.report().html


def test_each_of_many_classes_has_its_own_words():
    random = np.random.default_rng(0)
    codes = np.arange(150) % 3
    notes = [" ".join([("red", "green", "blue")[code], *random.choice(list("uvwxyz"), 3)]) for code in codes]
    model = fit(pl.DataFrame({"note": notes}), np.array(list("rgb"))[codes], ["bayes"], types={"note": "text"})
    leading = model.explain().keywords.group_by("output").first()
    assert dict(leading.select("output", "word").rows()) == {"r": "red", "g": "green", "b": "blue"}


def test_a_model_without_insights_has_its_words_measured_on_the_given_rows():
    table, targets = shop()
    model = fit(table, targets["regression"], ["linear"], types={"note": "text"}, diagnostics=False)
    found = model.explain(table, rows=0).summary()["keywords"]
    assert "given rows" in found["source"] and found["words"][0]["word"] == "great"


def test_every_use_of_a_word_is_deleted():
    inputs = Inputs.of(3, texts=[Words.split(["a b a", None, "b c"])])
    (texts,) = without_words(inputs, 0, np.array([0, 1, 2, 0]), np.array([0, 0, 1, -1])).texts
    assert "".join(texts.words.values[texts.words.codes]) == "bcaba" and texts.lengths.tolist() == [1, 0, 1, 3]
