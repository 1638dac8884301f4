from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from foldwise.runtime.blas import _libraries, one_blas_thread


def counts():
    return [library.num_threads for library in _libraries()]


def test_any_thread_may_take_the_limit_or_give_it_back():
    counts()
    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        before, block = counts(), one_blas_thread()
        assert set(pool.submit(one_blas_thread()(counts)).result()) <= {1}
        block.__enter__()
        pool.submit(block.__exit__, None, None, None).result()
        assert counts() == before


def test_the_last_block_to_end_restores_the_threads():
    counts()
    with threadpool_limits(2):
        before, first, second = counts(), one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert set(counts()) <= {1}
        second.__exit__(None, None, None)
        assert counts() == before
