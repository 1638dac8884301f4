from contextlib import ExitStack
from functools import cache

import pytest

from benchmarks.export_runtimes import Runtimes, postgres_programs, postgres_server


@pytest.fixture(scope="session")
def runtimes(tmp_path_factory):
    with ExitStack() as stack:

        @cache
        def connect():
            if not postgres_programs():
                pytest.skip("PostgreSQL is not installed: initdb is neither on PATH nor under /usr/lib/postgresql")
            return stack.enter_context(postgres_server())

        yield Runtimes(tmp_path_factory.mktemp("export"), connect)
