import inspect

import numpy as np
import pytest
import sklearn.svm
from scipy.sparse import csr_array, issparse
from scipy.special import expit
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from foldwise import SVC, SVR, GridSearchCV, InputError, KernelVoteClassifier, LinearSVC

STUDENTS = [[1, 3], [2, 1], [2, 3], [3, 2], [3, 4], [4, 3], [3, 5], [6, 3]]
PASSED = [0, 0, 0, 0, 1, 1, 1, 1]
WITH_I = [*STUDENTS, [3, 3]], [*PASSED, 0]
SQUARE = [[1, 1], [1, -1], [3, 1], [3, -1]], [0, 0, 1, 1]
TRIANGLES = [[1, 1], [2, 2], [2, 1], [4, 4], [5, 4], [4, 5]], [0, 0, 0, 1, 1, 1]
HARD = 1e6

LINE = np.arange(25.0)[:, None]
NOISY = np.where(LINE[:, 0] > 9.5, 1, -1) * np.where(np.isin(LINE[:, 0], [2, 5, 15, 19, 22]), -1, 1)
GRID = LINE[:24] + 0.25
CLEAN = np.where(GRID[:, 0] > 9.5, 1, -1)


def draw(count, columns, classes):
    rows, labels = make_classification(
        count + 50, columns, n_informative=4, n_classes=classes, flip_y=0.05, random_state=count
    )
    return rows[:count], labels[:count], np.random.default_rng(0).uniform(0.2, 2, count), rows[count:]


@pytest.mark.parametrize(
    ("model", "excused"),
    [
        # gamma="scale" counts rows and not weights, as in scikit-learn, and the default tol is looser than the check's.
        (SVC(), True),
        (SVR(), True),
        (SVC(gamma=0.1, tol=1e-11), False),
        (SVR(gamma=0.1, tol=1e-11), False),
        (LinearSVC(), True),
        (LinearSVC(tol=1e-18), False),
        (KernelVoteClassifier(), False),
    ],
    ids=repr,
)
def test_scikit_learns_checks(model, excused):
    results = check_estimator(model, on_fail=None, on_skip=None)
    failed = [(one["check_name"], one["exception"]) for one in results if one["status"] == "failed"]
    assert [one for one in failed if not (excused and "sample_weight_equivalence" in one[0])] == []


@pytest.mark.parametrize("kind", [SVC, SVR, LinearSVC])
def test_parameters_begin_with_scikit_learns(kind):
    ours, theirs = (
        [(p.name, p.default != "deprecated" and p.default, p.kind) for p in inspect.signature(one).parameters.values()]
        for one in (kind, getattr(sklearn.svm, kind.__name__))
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize(
    ("data", "cost", "weights", "intercept", "width", "objective", "on_margin"),
    [
        ((STUDENTS, PASSED), np.inf, [1, 1], -6, 1.414214, 1, [2, 3, 4, 5]),
        ((STUDENTS, PASSED), 1, [1, 1], -6, 1.414214, 1, [2, 3, 4, 5]),
        (WITH_I, HARD, [2, 2], -13, 0.707107, 4, [4, 5, 8]),
        (WITH_I, 4, [2, 2], -13, 0.707107, 4, [4, 5, 8]),
        (WITH_I, 1, [1, 1], -6, 1.414214, 2, [2, 3, 4, 5]),
        (SQUARE, HARD, [1, 0], -2, 2, 0.5, [0, 1, 2, 3]),
        (TRIANGLES, HARD, [0.5, 0.5], -3, 2.828427, 0.25, [1, 3]),
    ],
)
def test_worked_linear_machines(data, cost, weights, intercept, width, objective, on_margin):
    model = SVC(kernel="linear", C=cost, tol=1e-9).fit(*data)
    np.testing.assert_allclose([*model.coef_[0], *model.intercept_], [*weights, intercept], atol=1e-6)
    assert model.margin_width_ == pytest.approx([width], abs=1e-6)
    margins = model.decision_function(data[0]) * (2 * np.array(data[1]) - 1)
    assert np.flatnonzero(np.isclose(margins, 1)).tolist() == on_margin
    assert np.sum(model.coef_**2) / 2 + np.sum(cost * (1 - margins[margins < 1 - 1e-6])) == pytest.approx(objective)


def test_worked_scores_and_multipliers():
    model = SVC(kernel="linear", C=HARD, tol=1e-9).fit(STUDENTS, PASSED)
    scores = model.decision_function([*STUDENTS, [2, 5], [5, 2], [2.5, 3.5]])
    np.testing.assert_allclose(scores, [-2, -3, -1, -1, 1, 1, 2, 3, 1, 1, 0], atol=1e-6)
    assert -scores[3] * model.margin_width_[0] / 2 == pytest.approx(0.707107)
    model.fit(*WITH_I)
    assert model.support_.tolist() == [8, 4, 5]
    np.testing.assert_allclose(model.dual_coef_, [[-4, 2, 2]], atol=1e-6)
    # A long constant column frees LinearSVC's intercept.
    line = LinearSVC(C=HARD, intercept_scaling=1000).fit(*WITH_I)
    np.testing.assert_allclose(
        [*line.coef_[0], *line.intercept_, *line.margin_width_], [2, 2, -13, 0.707107], atol=1e-3
    )
    assert line.support_.tolist() == [4, 5, 8]


@pytest.mark.parametrize(
    ("model", "score", "places", "training", "validation"),
    [
        (KernelVoteClassifier(1), -0.106374, 6, 25, 19),
        (KernelVoteClassifier(0.1), 3.052977, 6, 20, 24),
        (SVC(gamma=1, tol=1e-6), 0.0727, 4, 25, 22),
        (SVC(gamma=0.1, tol=1e-6), 0.9484, 4, 20, 24),
    ],
    ids=repr,
)
def test_worked_noisy_line(model, score, places, training, validation):
    model.fit(LINE, NOISY)
    assert model.decision_function([[15.25]]) == pytest.approx([score], abs=10.0**-places)
    assert ((model.predict(LINE) == NOISY).sum(), (model.predict(GRID) == CLEAN).sum()) == (training, validation)


def test_worked_noisy_line_details():
    wrong = KernelVoteClassifier(1).fit(LINE, NOISY).predict(GRID) != CLEAN
    assert GRID[wrong, 0].tolist() == [2.25, 5.25, 15.25, 19.25, 22.25]
    assert len(SVC(gamma=1).fit(LINE, NOISY).support_) == 25


def test_a_kernel_vote_far_from_every_row():
    model = KernelVoteClassifier(1.0).fit([[0, 1], [0, -1], [-5, 0]], ["a", "b", "c"], [1, 3, 1])
    np.testing.assert_allclose(model.vote_shares([[1000, 0], [-1000, 0]]), [[0.25, 0.75, 0], [0, 0, 1]], atol=1e-6)
    assert model.predict([[-1e12, 0]]) == "c"


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize(("count", "columns", "classes"), [(300, 6, 2), (700, 8, 4), (40, 100, 3)])
def test_svc_agrees_with_scikit_learn(kernel, count, columns, classes):
    rows, labels, weights, queries = draw(count, columns, classes)
    settings = {"kernel": kernel, "class_weight": "balanced", "coef0": 0.5, "tol": 1e-4, "C": 0.5}
    ours, theirs = (kind(**settings).fit(rows, labels, weights) for kind in (SVC, sklearn.svm.SVC))
    for shape in ("ovo", "ovr"):
        scores = (
            model.set_params(decision_function_shape=shape).decision_function(queries) for model in (ours, theirs)
        )
        np.testing.assert_allclose(*scores, atol=5e-3)
    np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries))
    _, mine, its = np.intersect1d(ours.support_, theirs.support_, return_indices=True)
    assert len(mine) >= 0.98 * max(len(ours.support_), len(theirs.support_))
    np.testing.assert_allclose(ours.dual_coef_[:, mine], theirs.dual_coef_[:, its], atol=0.03)
    for name in ("intercept_", "class_weight_", *["coef_"] * (kernel == "linear")):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=5e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_svr_agrees_with_scikit_learn(kernel):
    rows, _, weights, queries = draw(700, 6, 2)
    target = np.sin(rows[:, 0]) + rows[:, 1] + 1000
    ours, theirs = (kind(kernel=kernel, tol=1e-4).fit(rows, target, weights) for kind in (SVR, sklearn.svm.SVR))
    np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries), atol=5e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
def test_sparse_rows_agree_with_scikit_learn(kernel):
    rows, labels, weights, _ = draw(200, 600, 3)
    rows = csr_array(rows * (np.random.default_rng(0).random(rows.shape) < 0.03))
    for kind, method in ((SVR, "predict"), (SVC, "decision_function")):
        ours, theirs = (
            one(kernel=kernel, coef0=0.2, tol=1e-6).fit(rows[:150], labels[:150], weights[:150])
            for one in (kind, getattr(sklearn.svm, kind.__name__))
        )
        for queries in (rows[150:], rows[150:].toarray()):
            np.testing.assert_allclose(getattr(ours, method)(queries), getattr(theirs, method)(queries), atol=1e-4)
        assert issparse(ours._expansion.vectors)
        for name in ("support_vectors_", "dual_coef_", *["coef_"] * (kernel == "linear")):
            np.testing.assert_allclose(getattr(ours, name).toarray(), getattr(theirs, name).toarray(), atol=1e-3)


def test_sparse_rows_give_the_dense_probabilities_and_votes():
    rows, labels, weights, _ = draw(90, 600, 3)
    rows *= np.random.default_rng(0).random(rows.shape) < 0.03
    queries = np.vstack([rows[:9], 1000 * rows[:9]])
    for model, method in (
        (SVC(probability=True, random_state=0, tol=1e-8), "predict_proba"),
        (KernelVoteClassifier(), "vote_shares"),
    ):
        answers = (
            getattr(model.fit(layout(rows), labels, weights), method)(layout(queries))
            for layout in (np.array, csr_array)
        )
        np.testing.assert_allclose(*answers, atol=1e-5)


def test_precomputed_and_callable_kernels_equal_the_named_one():
    rows, labels, weights, queries = draw(150, 6, 3)
    weights[:9] = 0
    expected = SVC(kernel="linear", tol=1e-8).fit(rows, labels, weights).decision_function(queries)
    given = SVC(kernel="precomputed", tol=1e-8).fit(rows @ rows.T, labels, weights)
    np.testing.assert_allclose(given.decision_function(queries @ rows.T), expected, atol=1e-5)
    # A function may be of things that are not numbers.
    points = dict(enumerate(np.vstack([rows, queries])))
    names = [str(number) for number in points]
    called = SVC(kernel=lambda *sides: np.inner(*([points[int(name)] for name in side] for side in sides)), tol=1e-8)
    called.fit(names[:150], labels, weights)
    np.testing.assert_allclose(called.decision_function(names[150:]), expected, atol=1e-5)
    scores = (
        GridSearchCV(SVC(kernel=kernel, tol=1e-8), {"C": [0.01, 1]}, cv=3).fit(X, labels).cv_results_["mean_test_score"]
        for kernel, X in (("precomputed", rows @ rows.T), ("linear", rows))
    )
    np.testing.assert_array_equal(*scores)
    with pytest.raises(InputError, match="150 columns"):
        given.fit(rows, labels)


@pytest.mark.parametrize(("loss", "penalty"), [("squared_hinge", "l2"), ("hinge", "l2"), ("squared_hinge", "l1")])
@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize(
    ("count", "columns", "classes", "intercept"), [(300, 6, 2, True), (300, 8, 3, False), (40, 100, 3, True)]
)
def test_linear_svc_agrees_with_scikit_learn(loss, penalty, layout, count, columns, classes, intercept):
    rows, labels, weights, _ = draw(count, columns, classes)
    settings = {"loss": loss, "class_weight": {0: 2, 1: 0.5}, "fit_intercept": intercept, "intercept_scaling": 2}
    ours, theirs = (
        kind(penalty, **settings, C=0.1, tol=1e-7, max_iter=10**6, random_state=0).fit(layout(rows), labels, weights)
        for kind in (LinearSVC, sklearn.svm.LinearSVC)
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    pulls = ours.dual_coef_ @ rows[ours.support_]
    if penalty == "l2":
        np.testing.assert_allclose(pulls, ours.coef_, atol=1e-3)
    else:
        np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
        np.testing.assert_allclose(pulls, np.where(ours.coef_, np.sign(ours.coef_), pulls.clip(-1, 1)), atol=1e-3)


@pytest.mark.parametrize("kind", [SVC, LinearSVC])
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_calibrated(kind, classes):
    random = np.random.default_rng(0)
    rows = random.normal(size=(1500, 3))
    y = np.exp(1.5 * rows[:, :classes])
    y /= y.sum(axis=1, keepdims=True)
    labels = (random.random((1500, 1)) > y.cumsum(axis=1)).sum(axis=1)
    assert not hasattr(kind(), "predict_proba")
    model = kind(probability=True, random_state=0).fit(rows, labels)
    chances = model.predict_proba(rows)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert np.abs(chances - y).mean() < 0.07
    if kind is SVC and classes == 2:
        np.testing.assert_allclose(chances[:, 1], expit(-model.probA_ * model.decision_function(rows) + model.probB_))


def test_an_overfitted_machine_does_not_claim_certainty():
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(400, 20)), np.arange(400) % 2
    model = SVC(C=100, probability=True, random_state=0).fit(rows, labels)
    assert model.score(rows, labels) == 1
    assert np.abs(model.predict_proba(random.normal(size=(100, 20))) - 0.5).mean() < 0.1


@pytest.mark.parametrize(
    "model", [SVC(probability=True), LinearSVC(probability=True), KernelVoteClassifier()], ids=repr
)
def test_constant_columns_duplicates_a_lone_row_and_a_class_of_no_weight(model):
    rows = np.column_stack([np.repeat([0, 5, 10, 15], [20, 20, 1, 3]), np.full(44, 7)])
    labels = np.repeat([0, 1, 2, 3], [20, 20, 1, 3])
    model.fit(rows, labels, labels < 3)
    assert model.predict(rows)[:40].tolist() == labels[:40].tolist()
    assert 3 not in model.predict(rows)
    shares = model.vote_shares if isinstance(model, KernelVoteClassifier) else model.predict_proba
    np.testing.assert_allclose(shares(rows).sum(axis=1), 1)


def test_many_classes_do_not_depend_on_threads():
    rows, labels, _, queries = draw(1500, 20, 4)
    one, three = (SVC(n_jobs=threads, cache_size=8).fit(rows, labels) for threads in (1, 3))
    np.testing.assert_array_equal(one.decision_function(queries), three.decision_function(queries))


@pytest.mark.parametrize(
    "model",
    [
        SVC(max_iter=3),
        SVR(max_iter=3),
        LinearSVC(max_iter=1),
        LinearSVC("l1", max_iter=1),
        LinearSVC(loss="hinge", max_iter=2),
    ],
    ids=repr,
)
def test_a_solver_that_did_not_converge_says_so(model):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(*draw(200, 6, 2)[:2])


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(kernel="sigmoid"),
        LinearSVC("l1"),
        SVC(kernel="linear"),
        SVR(kernel="poly", gamma=1),
        LinearSVC(),
        LinearSVC(loss="hinge"),
    ],
    ids=repr,
)
def test_numbers_that_overflow_are_refused(model):
    with pytest.raises(InputError, match="too large"):
        model.fit(np.array(STUDENTS) * 1e200, PASSED)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (SVC(kernel="laplacian"), "kernel"),
        (LinearSVC("l1", "hinge"), "l1"),
        (LinearSVC(multi_class="crammer_singer"), "multi_class"),
    ],
)
def test_unsupported_settings_are_refused_by_name(model, name):
    with pytest.raises(ValueError, match=f"'{name}'"):
        model.fit(STUDENTS, PASSED)


@pytest.mark.parametrize("model", [SVC(gamma=0.1, tol=1e-8), KernelVoteClassifier(gamma=0.1)], ids=repr)
def test_a_sparse_column_of_dates_keeps_its_digits(model):
    random = np.random.default_rng(0)
    rows = random.normal(size=(60, 500)) * (random.random((60, 500)) < 0.01)
    rows[:, 0], labels = 1.7e9 + random.normal(size=60), np.arange(60) % 2
    ours, dense = (model.fit(table, labels).decision_function(table) for table in (csr_array(rows), rows))
    np.testing.assert_allclose(ours, dense, atol=1e-5)


def test_one_far_row_does_not_end_an_l1_fit_early():
    rows = np.random.default_rng(0).normal(size=(101, 300))
    signs = np.sign(rows[:, :5].sum(axis=1))
    rows[3] *= 1e6

    def objective(model):
        slack = np.maximum(1 - signs * model.fit(rows, signs).decision_function(rows), 0)
        return slack @ slack + np.abs(model.coef_).sum() + np.abs(model.intercept_).sum()

    assert objective(LinearSVC("l1")) < 1.1 * objective(LinearSVC("l1", tol=1e-10))
