import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import foldwise

SCRIPT = """
import numpy as np
from foldwise.engines.trees.quantiles import weighted_quantile
from foldwise.runtime.kernels import on_compile
with on_compile(lambda: print("compiled")):
    print(weighted_quantile(np.arange(4.0), np.ones(4), 0.5))
"""


def start(folder, **environment):
    environment = os.environ | {"FOLDWISE_CACHE_DIR": str(folder)} | environment
    return subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, text=True)


def output(process):
    return process.communicate()[0].split()


def test_four_processes_fill_one_cache_which_heals_when_damaged(tmp_path):
    assert [output(process)[-1] for process in [start(tmp_path) for _ in range(4)]] == ["1.5"] * 4
    assert output(start(tmp_path)) == ["1.5"]
    [entry] = tmp_path.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    assert output(start(tmp_path)) == ["compiled", "1.5"]
    assert output(start(tmp_path)) == ["1.5"]
    if hasattr(os, "getuid"):
        entry.parent.chmod(0o777)
        assert output(start(tmp_path)) == ["compiled", "1.5"]


def test_a_change_in_a_callees_file_renews_the_cache(tmp_path):
    shutil.copytree(Path(foldwise.__file__).parent, tmp_path / "foldwise")
    output(start(tmp_path / "cache", PYTHONPATH=str(tmp_path)))
    with (tmp_path / "foldwise/runtime/randomness.py").open("a") as source:
        source.write("# changed\n")
    assert output(start(tmp_path / "cache", PYTHONPATH=str(tmp_path))) == ["compiled", "1.5"]


@pytest.mark.parametrize("cpu", [{}, {"NUMBA_CPU_NAME": "generic"}])
def test_kernels_run_with_nowhere_to_write(tmp_path, cpu):
    (tmp_path / "file").touch()
    assert output(start(tmp_path / "file" / "cache", **cpu)) == ["compiled", "1.5"]
