"""Compile kernels before they are needed, by running each engine on a tiny table.

Numba compiles on one thread, so other cores help from processes of their own, and hand over through the cache.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pkgutil import resolve_name

from foldwise.runtime.kernels import on_compile
from foldwise.runtime.threads import thread_count

# In the order that a search needs them.
_PARTS = (
    "trees.warmup:warm_up_boosting",
    "linear.warmup:warm_up",
    "network.warmup:warm_up",
    "neighbors.warmup:warm_up",
    "svm.warmup:warm_up",
    "bayes.warmup:warm_up",
    "trees.cart.warmup:warm_up",
)
_PARTS_AFTER_A_FIT = ("shapley.warmup:warm_up",)


def _run(parts: list[str] | tuple[str, ...]) -> None:
    for part in parts:
        resolve_name(f"foldwise.engines.{part}")()


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Once the block has to compile a kernel, let spare cores work through the engines from the other end."""
    helpers: list[subprocess.Popen[bytes]] = []

    def start() -> None:
        count = min(thread_count(None), len(_PARTS)) - 1
        for first in range(count):
            command = [sys.executable, "-P", "-m", __name__, *_PARTS[::-1][first::count]]
            with suppress(OSError):  # The block compiles whatever they do not.
                helpers.append(
                    subprocess.Popen(
                        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
                    )
                )

    try:
        with on_compile(start):
            yield
    finally:
        for helper in helpers:
            helper.kill()
            helper.wait()


def warm_up() -> None:
    with compiling_ahead():
        _run((*_PARTS_AFTER_A_FIT, *_PARTS))


if __name__ == "__main__":
    _run(sys.argv[1:])
