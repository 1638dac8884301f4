"""A pytest plugin that puts our classes in place of scikit-learn's, and sorts the failures by `known.py`."""

import re
import signal
import sys
from collections import Counter, defaultdict
from importlib import import_module

import pytest

import foldwise
from foldwise.estimators.base import Estimator
from tests.upstream.known import KINDS, UNEXPLAINED, explain

PACKAGES = ("naive_bayes", "linear_model", "neighbors", "tree", "ensemble", "svm", "model_selection")


def pytest_addoption(parser):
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


@pytest.fixture(autouse=True)
def note_our_fits(monkeypatch, request):
    """The modules also test classes that we do not replace, and those passes are not ours to count."""
    validate = Estimator._validate_params

    def noting(estimator):
        request.node.fitted_ours = True
        validate(estimator)

    monkeypatch.setattr(Estimator, "_validate_params", noting)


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
    report.module = item.path.stem
    if report.failed and call.excinfo:
        frames = [frame for frame in call.excinfo.traceback if frame.path == item.path]
        line, statement = (frames[-1].lineno + 1, frames[-1].statement) if frames else (0, "")
        error = re.sub(r"\s+", " ", f"{call.excinfo.exconly()} in the statement {statement}")
        report.kind, report.reason = explain(item.originalname, error)
        report.details = f"{report.module}::{item.name}, line {line}: {error[:300]}"
    elif report.passed and call.when == "call":
        report.kind = "passed" if hasattr(item, "fitted_ours") else "fitted none of ours"
    elif report.skipped:
        report.kind = "skipped"
    return report


def _reports(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    return [report for reports in stats.values() for report in reports if hasattr(report, "kind")]


def pytest_sessionfinish(session, exitstatus):
    explained = sum(report.kind in KINDS for report in _reports(session.config))
    if exitstatus == pytest.ExitCode.TESTS_FAILED and explained == session.testsfailed:
        session.exitstatus = pytest.ExitCode.OK


def pytest_terminal_summary(terminalreporter, config):
    reports, modules = _reports(config), defaultdict(Counter)
    for kind in (*KINDS, UNEXPLAINED):
        failures = [report for report in reports if report.kind == kind]
        terminalreporter.section(f"{kind}: {len(failures)}")
        for reason, count in Counter(report.reason for report in failures).most_common():
            terminalreporter.line(f"{count:4} {reason}")
            for report in failures:
                if report.reason == reason and (kind == UNEXPLAINED or config.option.verbose >= 0):
                    terminalreporter.line(f"       {report.details}")
    terminalreporter.section("cases by module")
    for report in reports:
        modules[report.module][report.kind] += 1
    for module, kinds in {**modules, "all": sum(modules.values(), Counter())}.items():
        terminalreporter.line(f"{module}: {', '.join(f'{count} {kind}' for kind, count in kinds.most_common())}")
