"""Boosting and exact neighbour search on a CUDA device. `trees` and `neighbors` are the ways in.

Kernels here only deal work to threads. What a thread then does is, wherever possible, the CPU's own function,
compiled again for the device by `porting`.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from foldwise.errors import InputError
from foldwise.extras import require

if TYPE_CHECKING:
    from foldwise.engines.trees.binning import BinnedTable
    from foldwise.engines.trees.boosting import BoostingResult

# Numba's switch for running kernels as Python threads, on host arrays.
SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


def require_device() -> None:
    """Raise one line that says what is missing, if anything is."""
    if SIMULATED:
        return
    require("numba_cuda", "gpu")
    require("cupy", "gpu")
    from foldwise.engines.device.launching import cuda

    if not cuda.is_available():
        raise InputError("No CUDA device was found. Check that nvidia-smi lists one, or set device to 'cpu'.")


def boosting_on(device: str) -> tuple[Callable[..., "BinnedTable"], Callable[..., "BoostingResult"]]:
    """The `bin_table` and the `boost` of "cpu" or "cuda"."""
    if device == "cpu":
        from foldwise.engines.trees import binning, boosting

        return binning.bin_table, boosting.boost
    require_device()
    from foldwise.engines.device import trees

    return trees.bin_table, trees.boost
