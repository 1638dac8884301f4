"""Whether kernels are simulated is fixed when Numba is imported, so each way of running them gets a process."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CHECKS = ("-m", "pytest", "-q", "-p", "no:cacheprovider", str(HERE / "checks.py"))
FIT = """
import sys, foldwise
{}
try:
    foldwise.NearestNeighbors(device="cuda").fit([[0.0], [1.0]])
except foldwise.InputError as error:
    print(error)
"""
needs_extra = pytest.mark.skipif(not (find_spec("numba_cuda") and find_spec("cupy")), reason="needs the gpu extra")


def python(*arguments, **variables):
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "NUMBA_BOUNDSCHECK": "0"} | variables
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_simulator_agrees_with_the_cpu():
    assert " passed" in python(*CHECKS, NUMBA_ENABLE_CUDASIM="1")


@needs_extra
def test_a_real_device_agrees_with_the_cpu():
    if "No CUDA device" in python("-c", FIT.format("")):
        pytest.skip("needs a CUDA device")
    assert " passed" in python(*CHECKS)


def test_a_missing_extra_is_one_line():
    (line,) = python("-c", FIT.format("sys.modules['numba_cuda'] = None")).splitlines()
    assert "pip install '.[gpu]'" in line


@needs_extra
def test_a_missing_device_is_one_line():
    (line,) = python("-c", FIT.format(""), CUDA_VISIBLE_DEVICES="").splitlines()
    assert line.startswith("No CUDA device was found")


@needs_extra
def test_every_kernel_compiles_for_an_h100_within_its_resources():
    kernels = json.loads(python(str(HERE / "compiling.py")))
    for kernel in kernels:
        assert kernel["registers"] > 0 and kernel["shared"] <= 48 << 10 and kernel["spilled"] <= 128, kernel["name"]
        # These two ask for theirs: in CUDA's logarithm, and in rough distances.
        assert not kernel["fused"] or kernel["name"] in ("start_tree", "scan"), kernel["name"]
    assert not any(kernel["stack"] for kernel in kernels if kernel["name"] == "scan")
    (count,) = (kernel["ptx"] for kernel in kernels if kernel["name"] == "build_histograms")
    assert "atom.shared.add.u32" in count and "atom.shared.add.u64" not in count
