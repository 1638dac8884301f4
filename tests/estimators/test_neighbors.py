import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from foldwise import GridSearchCV, InputError, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

KINDS = [KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors]
STUDENTS = np.array([[1, 3], [2, 1], [2, 3], [3, 2], [3, 4], [4, 3], [3, 5], [6, 3]])
PASSED = np.repeat([0, 1], 4)
Q, R, M = [2, 5], [5, 2], [2.5, 3.5]


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    rows = random.normal(size=(460, 9))
    return rows[:400], rows[:400, :2] + random.normal(size=(400, 2)), rows[400:]


def peer(kind):
    return getattr(sklearn.neighbors, kind.__name__)


@pytest.mark.parametrize("model", [kind() for kind in KINDS] + [KNeighborsClassifier(ties="all", recall=0.9)], ids=repr)
def test_scikit_learns_checks(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert [(one["check_name"], one["exception"]) for one in results if one["status"] == "failed"] == []


@pytest.mark.parametrize("kind", KINDS)
def test_parameters_begin_with_scikit_learns(kind):
    ours, theirs = (
        [(p.name, p.default, p.kind) for p in inspect.signature(k).parameters.values()] for k in (kind, peer(kind))
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize(
    ("query", "power", "distances", "votes"),
    [
        (Q, 2, [5, 16, 4, 10, 2, 8, 1, 20], [(1, 0), (2, 1), (3, 2), (3, 4)]),
        (Q, 1, [3, 4, 2, 4, 2, 4, 1, 6], [(1, 0), (2, 1), (3, 4), (3, 4)]),
        (R, 2, [17, 10, 10, 4, 8, 2, 13, 2], [(2, 0), (2, 1), (3, 3), (4, 3)]),
        (M, 2, [2.5, 6.5, 0.5, 2.5, 0.5, 2.5, 2.5, 12.5], [(1, 1), (3, 3), (3, 3), (3, 4)]),
    ],
)
def test_students_when_every_tied_row_votes(query, power, distances, votes):
    found, rows = NearestNeighbors(p=power).fit(STUDENTS).kneighbors([query], 8)
    np.testing.assert_allclose(found[0, np.argsort(rows[0])] ** power, distances)
    for count, (passes, fails) in zip((1, 3, 5, 7), votes, strict=True):
        model = KNeighborsClassifier(count, p=power, ties="all").fit(STUDENTS, PASSED)
        assert model.predict_proba([query])[0, 1] == pytest.approx(passes / (passes + fails))
        assert model.predict([query]) == (passes > fails)


@pytest.mark.parametrize(("query", "power", "count", "passes"), [(Q, 1, 5, 2), (R, 2, 5, 3), (M, 2, 3, 1)])
def test_students_when_the_earlier_row_wins(query, power, count, passes):
    model = KNeighborsClassifier(count, p=power).fit(STUDENTS, PASSED)
    assert model.predict_proba([query])[0, 1] == pytest.approx(passes / count)


def test_students_units_and_own_rows():
    model, stretched, query = KNeighborsClassifier(1, ties="all"), STUDENTS * [1, 1000], [[5, 2000]]
    assert model.fit(STUDENTS, PASSED).score(STUDENTS, PASSED) == 1
    assert model.fit(stretched, PASSED).predict(query) == 0
    assert model.kneighbors(query, return_distance=False) == 3
    scaler = StandardScaler().fit(stretched)
    assert model.fit(scaler.transform(stretched), PASSED).predict_proba(scaler.transform(query))[0, 1] == 1
    marks = KNeighborsRegressor(1, ties="all").fit(scaler.transform(stretched), [10, 7, 10, 11, 15, 12, 16, 15])
    assert marks.predict(scaler.transform(query)) == (12 + 15) / 2


@pytest.mark.parametrize("ties", ["first", "all"])
@pytest.mark.parametrize(("count", "accuracy"), [(1, 0.875), (3, 0.875), (5, 0.75)])
def test_students_left_out_one_at_a_time(ties, count, accuracy):
    assert KNeighborsClassifier(count, ties=ties).fit(STUDENTS, PASSED).score(None, PASSED) == accuracy


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
@pytest.mark.parametrize("metric", [{}, {"p": 1}, {"p": 3}, {"metric": "cosine"}, {"metric": "chebyshev"}], ids=repr)
@pytest.mark.parametrize("outputs", [0, slice(None)])
def test_predictions_agree_with_scikit_learn(table, weights, metric, outputs):
    rows, values, queries = table
    labels = np.array(["b", "a", "c"])[np.digitize(values, [0, 1])]
    for kind, y in ((KNeighborsRegressor, values[:, outputs]), (KNeighborsClassifier, labels[:, outputs])):
        ours, theirs = (one(weights=weights, **metric).fit(rows, y) for one in (kind, peer(kind)))
        method = "predict" if kind is KNeighborsRegressor else "predict_proba"
        np.testing.assert_allclose(getattr(ours, method)(queries), getattr(theirs, method)(queries), atol=1e-8)
        assert ours.effective_metric_ == theirs.effective_metric_
    np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries))


@pytest.mark.parametrize("own_rows", [False, True])
@pytest.mark.parametrize("method", ["kneighbors_graph", "radius_neighbors_graph"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_graphs_agree_with_scikit_learn(table, own_rows, method, mode):
    ours, theirs = (
        getattr(kind(radius=3.0).fit(table[0]), method)(None if own_rows else table[2], mode=mode)
        for kind in (NearestNeighbors, peer(NearestNeighbors))
    )
    assert type(ours) is type(theirs)
    np.testing.assert_allclose(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize(
    "metric",
    [
        {"metric": "canberra"},
        {"metric": "mahalanobis", "metric_params": {"VI": np.eye(9) + 0.1}},
        {"p": 3, "metric_params": {"w": np.arange(9.0)}},
        {"metric": lambda first, second, shift: abs(first - second).sum() + shift, "metric_params": {"shift": 1}},
    ],
)
def test_other_metrics_agree_with_scikit_learn(table, metric):
    rows, values, queries = table
    ours, theirs = (
        kind(algorithm="brute", weights="distance", **metric).fit(rows[:50], values[:50]).predict(queries)
        for kind in (KNeighborsRegressor, peer(KNeighborsRegressor))
    )
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.filterwarnings("error")
def test_places_and_sets(table):
    for metric, rows in (("haversine", table[0][:, :2] % 3 * [1, 2] - 1.5), ("jaccard", table[0] > 0)):
        ours, theirs = (
            kind(metric=metric).fit(rows[20:]).kneighbors(rows[:20])[0]
            for kind in (NearestNeighbors, peer(NearestNeighbors))
        )
        np.testing.assert_allclose(ours, theirs)


def test_precomputed_distances_are_split_by_row_and_column(table):
    rows, values = table[0], table[1][:, 0]
    given, plain = KNeighborsRegressor(metric="precomputed"), KNeighborsRegressor()
    np.testing.assert_allclose(
        cross_val_predict(given, cdist(rows, rows), values), cross_val_predict(plain, rows, values)
    )
    searches = (GridSearchCV(one, {"n_neighbors": [1, 9]}) for one in (given, plain))
    scores = (search.fit(X, values).best_score_ for search, X in zip(searches, (cdist(rows, rows), rows), strict=True))
    np.testing.assert_allclose(*scores)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_rows_stay_sparse_and_give_the_dense_answers(metric):
    random = np.random.default_rng(0)
    rows = random.normal(size=(120, 40)) * (random.random((120, 40)) < 0.5) * (np.arange(120) % 50 > 0)[:, None]
    # Columns out of order, among far too many to make dense.
    stored = sparse.csr_matrix(rows)
    wide = sparse.csr_matrix((stored.data, 4_000_000 - 7 * stored.indices, stored.indptr), shape=(120, 4_000_001))
    dense, kept = (NearestNeighbors(metric=metric, radius=5).fit(X[:90]) for X in (rows, wide))
    np.testing.assert_allclose(dense.kneighbors(rows[90:]), kept.kneighbors(wide[90:]))
    np.testing.assert_allclose(*(one.radius_neighbors_graph(mode="distance").toarray() for one in (dense, kept)))
    search = GridSearchCV(KNeighborsRegressor(metric=metric), {"n_neighbors": [1, 4]}, cv=2, error_score="raise")
    np.testing.assert_allclose(*(search.fit(X, rows[:, 0]).cv_results_["mean_test_score"] for X in (rows, wide)))


def test_rows_at_no_distance_outvote_all_and_a_crowd_of_ties_all_vote():
    rows, values = np.repeat([[0.0], [1.0]], [300, 5], axis=0), np.arange(305.0)
    assert KNeighborsRegressor(7, weights="distance").fit(rows, values).predict([[1]]) == 302
    np.testing.assert_allclose(KNeighborsRegressor(2, ties="all").fit(rows, values).predict([[0], [1]]), [149.5, 302])
    assert NearestNeighbors(n_neighbors=2).fit(rows).kneighbors()[1][[0, 299]].tolist() == [[1, 2], [0, 1]]


def test_prototypes_and_recall():
    random = np.random.default_rng(0)
    rows = random.normal(size=(12_000, 8))
    labels = np.where(np.arange(12_000) < 6, "rare", "common")
    rows[:6] += 4
    model = KNeighborsClassifier(prototypes=100).fit(rows, labels)
    assert len(model.prototypes_) == model.n_samples_fit_ <= 100
    assert (model.predict(rows) == labels).all()
    assert KNeighborsRegressor(prototypes=500).fit(rows[6:], rows[6:, 0]).score(rows[6:], rows[6:, 0]) > 0.8
    assert 0.9 <= NearestNeighbors(recall=0.9).fit(rows).recall_ < 1 == NearestNeighbors().fit(rows).recall_


def test_changing_the_training_array_does_not_change_the_model(table):
    rows = table[0].copy()
    model = NearestNeighbors().fit(rows)
    rows[:] = 0
    np.testing.assert_array_equal(model.kneighbors(table[2]), NearestNeighbors().fit(table[0]).kneighbors(table[2]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_a_data_frame_keeps_its_names_without_warnings(kind):
    frame = pd.DataFrame(STUDENTS, columns=["hours", "assignments"])
    model = kind().fit(frame, pd.Series(PASSED))
    assert model.feature_names_in_.tolist() == ["hours", "assignments"]
    assert model.kneighbors(frame, 1, return_distance=False).ravel().tolist() == list(range(8))


def test_bad_requests_are_refused_by_name():
    with pytest.raises(InputError, match="n_samples_fit = 8"):
        KNeighborsClassifier(9).fit(STUDENTS, PASSED).predict([Q])
    for settings, name in (({"metric": "seuclidean"}, "'V'"), ({"metric": "hamming", "recall": 0.5}, "recall")):
        with pytest.raises(InputError, match=name):
            NearestNeighbors(**settings).fit(STUDENTS)
    with pytest.raises(ValueError, match="'metric'"):
        NearestNeighbors(metric="nan_euclidean").fit(STUDENTS)
    with pytest.raises(InputError, match="square"):
        NearestNeighbors(metric="precomputed").fit(STUDENTS)
    with pytest.raises(InputError, match="NaN"):
        NearestNeighbors(metric="correlation").fit(STUDENTS).kneighbors([[1, 1]])
