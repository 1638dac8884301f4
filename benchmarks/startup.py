"""Whole commands, from an empty kernel cache and from a full one."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from statistics import median

from benchmarks import report


def run(options: Namespace) -> str:
    with tempfile.TemporaryDirectory() as folder:

        def seconds(*arguments: str) -> float:
            start = time.perf_counter()
            environment = os.environ | {"FOLDWISE_CACHE_DIR": folder}
            subprocess.run(
                [sys.executable, "-m", "foldwise", *arguments],
                cwd=folder,
                env=environment,
                check=True,
                capture_output=True,
            )
            return time.perf_counter() - start

        rows = [
            ("`foldwise demo`, first run", seconds("demo")),
            ("`foldwise demo`, later runs", median(seconds("demo") for _ in range(3))),
            ("`foldwise --help`", median(seconds("--help") for _ in range(5))),
        ]
    figures = "\n".join(f"- {name}: {report.seconds(value)}." for name, value in rows)
    return f"{report.setting(options.threads, ('numba', 'polars'))}\n\n{figures}"
