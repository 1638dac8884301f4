import inspect
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import polars as pl
import pytest
import typer
from sklearn.model_selection import KFold
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli.commands import app
from foldwise.cli.flags import with_flags
from foldwise.fitted.options import OmittedOption, restored
from foldwise.pipeline.options import Option, takes
from foldwise.pipeline.recipe import Recipe

# The first release's keywords, with their defaults.
KEYWORDS = dict.fromkeys(
    [
        "task",
        "metric",
        "positive",
        "types",
        "models",
        "time_limit",
        "folds",
        "repeats",
        "group",
        "time",
        "weight",
        "test",
        "costs",
        "min_precision",
        "min_recall",
        "prevalence",
        "threads",
        "scheduler",
        "sheet",
        "separator",
        "encoding",
        "header",
        "decimal",
        "date_order",
    ]
)
KEYWORDS |= dict.fromkeys(("split", "refit", "calibration"), "auto") | {"drop": (), "keep": (), "test_size": 0.2}
KEYWORDS |= {"effort": "standard", "prefer": "accuracy", "diagnostics": True, "seed": 0, "device": "cpu"}
KEYWORDS |= {"pad_rows": False, "rename_repeats": False}


def test_fit_shows_every_keyword_in_its_signature_its_help_and_its_flags():
    parameters = inspect.signature(fw.fit).parameters
    assert list(parameters)[:2] == ["data", "target"]
    assert {name: parameters[name].default for name in KEYWORDS} == KEYWORDS
    assert all(f"\n    {name}: " in fw.fit.__doc__ for name in parameters)
    flags = {flag.name for flag in typer.main.get_command(app).commands["fit"].params}
    assert flags >= set(parameters)


def test_one_declaration_gives_the_keyword_the_check_the_flag_and_the_stored_value():
    @dataclass(kw_only=True)
    class Extended(Recipe):
        leaf_shape: Annotated[Literal["round", "long"], Option("Of the leaves.")] = "round"

    @takes(Extended)
    def fit(recipe):
        """Returns: what a file would hold."""
        return recipe.stored()

    assert fit("rows.csv", "y") == {}
    assert fit("rows.csv", "y", leaf_shape="long") == {"leaf_shape": "long"}
    assert "leaf_shape: Of the leaves." in fit.__doc__
    with pytest.raises(fw.InputError, match=r"no leaf_shape 'flat'\. Choose from round, long"):
        fit("rows.csv", "y", leaf_shape="flat")

    command = typer.Typer()
    command.command()(with_flags(Extended)(lambda **options: print(fit(**options))))
    printed = CliRunner().invoke(command, ["--data", "rows.csv", "--target", "y", "--leaf-shape", "long"]).output
    assert printed == "{'leaf_shape': 'long'}\n"


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'fold'"):
        fw.fit("rows.csv", "y", fold=3)
    with pytest.raises(TypeError, match="unexpected keyword argument 'effort'"):
        fw.audit("rows.csv", "y", effort="quick")


def test_options_are_saved_as_data_and_rows_and_code_are_left_out(tmp_path):
    random = np.random.default_rng(0)
    table = pl.DataFrame({"a": random.normal(size=90), "b": random.normal(size=90), "y": [1, 2, 3] * 30})
    plain = {"prevalence": {1: 0.5, 2: 0.3, 3: 0.2}, "drop": ["b"], "seed": 3, "diagnostics": False}
    others = {"weight": [1.0] * 90, "test": table, "folds": KFold(3), "threads": 1, "effort": "standard"}
    model = fw.fit(table, "y", models={"tree": {"max_depth": range(1, 3)}}, **plain, **others)
    model.save(tmp_path / "model.fw")
    found = {name: restored(value) for name, value in fw.load(tmp_path / "model.fw").fitted.results.options.items()}
    omitted = dict.fromkeys(("weight", "test", "folds"), OmittedOption())
    assert found == plain | omitted | {"models": {"tree": {"max_depth": [1, 2]}}}
