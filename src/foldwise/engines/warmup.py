"""Compile kernels before they are needed, by running each engine on a tiny table.

Numba compiles on one thread, so other cores help from processes of their own, and hand over through the cache.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from tempfile import TemporaryFile

from numba.core import event, serialize

from foldwise.annotations import Kernel
from foldwise.errors import InputError
from foldwise.runtime.cache import KernelCache
from foldwise.runtime.kernels import on_compile
from foldwise.runtime.threads import thread_count
from foldwise.store.output import write_refusal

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


def _run(parts: list[str]) -> None:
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
    """Raises `InputError` unless a later process will find every kernel in the cache."""
    with compiling_ahead():
        for part in (*_PARTS_AFTER_A_FIT, *_PARTS):
            with event.install_recorder("numba:compile") as compiled:
                _run([part])
            for _, step in compiled.buffer:
                if step.is_end and step.data["args"] in step.data["dispatcher"].overloads:  # not an attempt that failed
                    _require_cached(step.data["dispatcher"], step.data["args"])


def _require_cached(kernel: Kernel, signature: tuple[object, ...]) -> None:
    """The cache hides its failures, which cost any other command only time."""
    cache = kernel._cache
    if not isinstance(cache, KernelCache) or cache.load_overload(signature, kernel.targetctx) is not None:
        return
    path, cure = cache._path(signature), "set FOLDWISE_CACHE_DIR to another folder"
    try:  # again, to learn the cause
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        with TemporaryFile(dir=path.parent) as trial:
            trial.write(serialize.dumps(kernel.overloads[signature]._reduce()) + bytes(64))
    except OSError as error:
        raise write_refusal(f"the kernels to {str(path.parent)!r}", error, cure) from error
    raise InputError(
        f"The kernels cannot be read back from {str(path.parent)!r}. "
        f"It must have room, belong to you or root, and be writable by no one else. See to that, or {cure}."
    )


if __name__ == "__main__":
    _run(sys.argv[1:])
