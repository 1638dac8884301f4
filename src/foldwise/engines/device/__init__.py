"""Boosting and exact neighbour search on a CUDA device. `trees` and `neighbors` are the ways in.

Kernels here only deal work to threads. What a thread then does is, wherever possible, the CPU's own function,
compiled again for the device by `porting`.
"""

import os

from foldwise.errors import InputError
from foldwise.extras import require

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
