"""Run scikit-learn's own tests, from the installed package, against our classes.

    python -m tests.upstream [GROUP ...] [pytest's options]

Failures are expected, and are listed by cause. Many tests are of private parts, or of what docs/differences.md lists.
"""

import random
import re
import signal
import sys
from collections import Counter, defaultdict
from importlib import import_module

import pytest

import foldwise

BOOSTING = "ensemble._hist_gradient_boosting.tests.test_"
GROUPS = {
    "bayes": ["tests.test_naive_bayes"],
    "linear": [f"linear_model.tests.test_{name}" for name in ("base", "ridge", "coordinate_descent", "logistic")],
    "neighbors": ["neighbors.tests.test_neighbors"],
    "tree": ["tree.tests.test_tree"],
    "forest": ["ensemble.tests.test_forest", "ensemble.tests.test_weight_boosting"],
    "boosting": [BOOSTING + name for name in ("gradient_boosting", "warm_start", "monotonic_constraints")],
    "svm": ["svm.tests.test_svm"],
    "search": ["model_selection.tests.test_search"],
}
PACKAGES = ("naive_bayes", "linear_model", "neighbors", "tree", "ensemble", "svm", "model_selection")


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, default=6, help="the most cases to run of a parametrised test")
    parser.addoption("--seconds", type=float, default=60, help="the time that one case may take, compiling included")


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Public names stay ours. Private ones are put back once imported, as scikit-learn's other classes need them."""
    packages = [import_module(f"sklearn.{name}") for name in PACKAGES]
    ours = {name: getattr(foldwise, name) for name in foldwise.__all__}
    with pytest.MonkeyPatch.context() as briefly:
        for package in packages:
            for name in ours.keys() & set(package.__all__):
                if (home := sys.modules[getattr(package, name).__module__]) is not package:
                    briefly.setattr(home, name, ours[name])
                setattr(package, name, ours[name])
        return (yield)


@pytest.fixture(autouse=True)
def any_wording(monkeypatch):
    """An error or warning need only be of the right class, so that a test goes on to what it checks next."""
    for name in ("raises", "warns"):
        expect = getattr(pytest, name)
        monkeypatch.setattr(pytest, name, lambda *given, match=None, expect=expect, **rest: expect(*given, **rest))


def pytest_collection_modifyitems(config, items):
    tests = defaultdict(list)
    for item in items:
        tests[item.path, item.originalname].append(item)
    most = config.option.cases
    kept = {item for cases in tests.values() for item in random.Random(0).sample(cases, min(most, len(cases)))}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A kernel that is running is not interrupted: the case fails when it returns."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("Out of time."))
    signal.setitimer(signal.ITIMER_REAL, item.config.option.seconds)
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    report.test = f"{item.path.stem}::{item.originalname}"
    if report.failed and call.excinfo:
        lines = [frame.lineno + 1 for frame in call.excinfo.traceback if frame.path == item.path]
        report.line = lines[-1] if lines else 0
        report.cause = re.sub(r"\s+", " ", call.excinfo.exconly())[:240]
    return report


def pytest_terminal_summary(terminalreporter):
    causes, modules = defaultdict(Counter), defaultdict(Counter)
    for outcome in ("passed", "failed", "error", "skipped"):
        for report in terminalreporter.stats.get(outcome, ()):
            modules[getattr(report, "test", report.nodeid).partition("::")[0]][outcome] += 1
            if hasattr(report, "cause"):
                causes[report.cause][f"{report.test}:{report.line}"] += 1
    terminalreporter.section("failures by cause")
    for cause, tests in sorted(causes.items(), key=lambda pair: -pair[1].total()):
        terminalreporter.line(f"{tests.total():3} {cause}\n      {' '.join(tests)}")
    terminalreporter.section("cases by module")
    for module, outcomes in modules.items():
        terminalreporter.line(f"{module}: {', '.join(f'{count} {name}' for name, count in outcomes.items())}")


if __name__ == "__main__":
    groups = [argument for argument in sys.argv[1:] if argument in GROUPS]
    options = [argument for argument in sys.argv[1:] if argument not in GROUPS]
    modules = [f"sklearn.{module}" for group in groups or GROUPS for module in GROUPS[group]]
    quiet = ["-q", "-rN", "--tb=no", "--disable-warnings", "-p", "no:cacheprovider"]
    sys.exit(pytest.main([*quiet, *options, "--pyargs", *modules], plugins=[sys.modules[__name__]]))
