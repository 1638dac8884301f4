"""Compile every kernel for an H100 without one, with the types that its driver gives it, and print what it uses."""

import gc
import json
import re
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numba
import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba.cuda import dispatcher

from foldwise.engines.device import binning, launching, memory, neighbors, prediction, trees
from foldwise.engines.device.boosting import grower
from foldwise.engines.device.launching import DeviceKernel, cuda
from foldwise.engines.trees.boosting import BoostingSettings
from foldwise.models.neighbors.index import NeighborIndex
from foldwise.models.trees.boosted import BoostingLoss

USES = {
    "registers": r"[Uu]sed (\d+) registers",
    "shared": r"(\d+) bytes smem",
    "stack": r"(\d+) bytes stack frame",
    "spilled": r"(\d+) bytes spill stores",
}


def compile_kernel(kernel, arguments, found):
    signature = (numba.typeof(arguments),)
    if (kernel, signature) not in found:
        options = {"device": False, "abi": "numba", "cc": (9, 0), "launch_bounds": kernel.bounds}
        ptx, _ = cuda.compile(kernel.dispatcher.py_func, signature, **options)
        linker = Linker(
            ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch="sm_90", verbose=True, no_cache=True)
        )
        linker.link("cubin")
        log = linker.get_info_log()
        uses = {name: max(map(int, re.findall(pattern, log)), default=0) for name, pattern in USES.items()}
        # ptxas may fuse a product that names no rounding.
        uses |= {"fused": len(re.findall(r"\b(?:fma\.rn|mul)\.f(?:32|64)", ptx))}
        found[kernel, signature] = {"name": kernel.name, "threads": kernel.threads, **uses, "ptx": ptx}
    return lambda: None


def main():
    """Run the drivers on host arrays, with launches that only compile."""
    found = {}
    DeviceKernel.bind = lambda kernel, _, *arguments: compile_kernel(kernel, arguments, found)
    dispatcher.get_current_device = partial(SimpleNamespace, compute_capability=(9, 0))
    memory.SIMULATED = True
    for module in (binning, grower, prediction, neighbors):
        module.using_device = nullcontext
    for module in (launching, grower, neighbors):
        module.resident_blocks = partial(int, 528)
    features = np.ones((9, 3), np.float32)
    table = trees.bin_table(features, np.zeros(3, bool))
    result = trees.boost(table, np.ones(9), None, BoostingLoss("squared_error"), BoostingSettings(rounds=0))
    trees.predict(result.model.trees, features)
    for power, rows in ((2.0, features), (1.0, np.ones((9, 200))), (np.inf, features)):
        neighbors.on_device(NeighborIndex(rows, power))._nearest(rows.astype(np.float64), 2, 1)
    missed = {one.name for one in gc.get_objects() if type(one) is DeviceKernel} - {kernel.name for kernel, _ in found}
    assert not missed, missed
    print(json.dumps(list(found.values())))


if __name__ == "__main__":
    main()
