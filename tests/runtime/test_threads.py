import _thread
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from foldwise import HistGradientBoostingRegressor
from foldwise.runtime import threads
from foldwise.runtime.threads import checkpoint, map_tasks, thread_count

X = np.random.default_rng(0).normal(size=(60_000, 10))


def fit_and_predict(n_jobs=2, max_iter=3):
    model = HistGradientBoostingRegressor(max_iter=max_iter, early_stopping=False, n_jobs=n_jobs)
    return model.fit(X, X[:, 0] * X[:, 1]).predict(X).tobytes()


def test_nested_tasks_keep_their_order():
    table = map_tasks(lambda row: map_tasks(lambda column: row * column, range(9), 4), range(9), 4)
    assert table == np.outer(range(9), range(9)).tolist()


def test_an_error_stops_the_other_tasks():
    started = threading.Event()

    def task(number):
        if number:
            started.wait()
            raise KeyError("the cause")
        started.set()
        while True:
            map_tasks(lambda _: checkpoint(), range(2), 2)

    with pytest.raises(KeyError, match="the cause"):
        map_tasks(task, range(2), 2)


def test_a_quota_and_a_parents_share_limit_the_default(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 6)
    monkeypatch.setattr(threads, "_allowed_cores", threads._allowed_cores.__wrapped__)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [thread_count(count) for count in (None, -1, -2, -9, 12)] == [6, 6, 5, 1, 12]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert thread_count(None) == 2


def test_fits_from_several_threads_with_more_threads_than_cores():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fit_and_predict, [1, 2, 8, 32])) == {fit_and_predict()}


def test_a_fit_finishes_when_the_pool_is_busy(monkeypatch):
    expected, release = fit_and_predict(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(release.wait)
        monkeypatch.setattr(threads, "_pool", lambda: pool)
        try:
            assert fit_and_predict(4) == expected
        finally:
            release.set()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system does not fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_can_fit():
    expected = fit_and_predict()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit_and_predict).get(120) == expected


def test_an_interrupt_ends_endless_fits_and_leaves_the_pool_usable():
    expected = fit_and_predict()
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        map_tasks(lambda _: fit_and_predict(max_iter=10**9), range(2), 2)
    assert fit_and_predict() == expected
