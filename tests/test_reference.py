"""The API reference is built from docstrings, so each must be whole and its example must run."""

import doctest
import inspect
import re
from pathlib import Path

import griffe
import numpy as np
import pytest
from sklearn.base import BaseEstimator, is_classifier

import foldwise as fw

PUBLIC = {name: getattr(fw, name) for name in fw.__all__ if name != "InputError"}
ESTIMATORS = [name for name, item in PUBLIC.items() if inspect.isclass(item) and issubclass(item, BaseEstimator)]
MADE_BY_FOLDWISE = ("Audit", "Model")
# Options that keep the fits small, or that make more attributes appear.
OPTIONS = {
    "AutoClassifier": {"models": "linear"},
    "AutoRegressor": {"models": "linear"},
    "GridSearchCV": {"estimator": fw.Ridge(), "param_grid": {"alpha": [1.0]}},
    **{
        name: {"oob_score": True, "bootstrap": True} for name in ESTIMATORS if re.match("RandomForest|ExtraTrees", name)
    },
}


def documented(item, kinds=("parameters", "other parameters")):
    sections = griffe.Docstring(item.__doc__ or "").parse("google", warnings=False)
    entries = [entry for section in sections if section.kind.value in kinds for entry in section.value]
    return {entry.name.lstrip("*") for entry in entries if entry.description}


def parameters(item):
    return set(inspect.signature(item).parameters) - {"self"}


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in MADE_BY_FOLDWISE])
def test_every_parameter_is_described(name):
    assert parameters(PUBLIC[name]) - documented(PUBLIC[name]) == set()


@pytest.mark.parametrize("name", MADE_BY_FOLDWISE)
def test_every_method_and_its_parameters_are_described(name):
    for member, item in vars(PUBLIC[name]).items():
        if not member.startswith("_") and (inspect.isfunction(item) or isinstance(item, property)):
            assert item.__doc__, member
            assert isinstance(item, property) or parameters(item) - documented(item) == set(), member


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_fitted_attribute_is_described(name):
    model = PUBLIC[name](**OPTIONS.get(name, {}))
    X = np.random.default_rng(0).poisson(2, (60, 3)).astype(float)
    model.fit(X, X[:, 0] > 1 if is_classifier(model) else X.sum(axis=1))
    fitted = {one for one in dir(model) if one.endswith("_") and not one.startswith("_") and hasattr(model, one)}
    assert fitted and fitted - documented(type(model), ("attributes",)) == set()


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run_as_shown(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(PUBLIC[name], name, globs={}):
        runner.run(example)
    assert runner.tries and not runner.failures


def test_the_site_lists_every_public_name():
    pages = (Path(__file__).parent.parent / "docs" / "api").glob("*.md")
    listed = [name for page in pages for name in re.findall(r"^::: foldwise\.(\w+)", page.read_text("utf-8"), re.M)]
    assert sorted(listed) == sorted(fw.__all__)
