from threadpoolctl import threadpool_limits

from foldwise.runtime.blas import _libraries, one_blas_thread


def test_the_last_block_to_end_restores_the_threads():
    def counts():
        return [library.num_threads for library in _libraries()]

    counts()
    with threadpool_limits(2):
        before, first, second = counts(), one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert set(counts()) <= {1}
        second.__exit__(None, None, None)
        assert counts() == before
