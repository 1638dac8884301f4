"""Compiled kernels on disk.

Numba's own cache misses a change in a callee's file, shares one index between writers that take no lock, and fails
at import where nothing is writable. Here the folder is named by everything that decides the machine code, and each
kernel is one checksummed file that appears by a rename, so concurrent writers need no lock.
"""

import hashlib
import os
import pickle
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, config, serialize
from numba.core.registry import cpu_target

_DIGEST_BYTES = hashlib.sha256().digest_size


@cache
def cache_folder(engine: str) -> Path:
    """The folder for an engine's sources, these library versions and compiler settings, and this CPU.

    A kernel may call only the runtime, and its own part of `engines` and of `models`; import-linter checks it.
    """
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    target = (cpu_target.target_context.codegen().magic_tuple(), config.BOUNDSCHECK, int(config.OPT))
    digest = hashlib.sha256(repr((versions, target)).encode())
    package = Path(__file__).parent.parent
    own = f"engines/{engine}/**/*.py", f"models/{engine}/**/*.py", f"models/{engine}.py"
    for pattern in ("runtime/*.py", *own):
        for source in sorted(package.glob(pattern)):
            if source.name != "warmup.py":
                digest.update(source.read_bytes())
    root = os.environ.get("FOLDWISE_CACHE_DIR") or platformdirs.user_cache_dir("foldwise", appauthor=False)
    return Path(root) / f"{engine}-{digest.hexdigest()[:24]}"


def _is_private(folder: Path) -> bool:
    """Loading a kernel runs its code, so only this user or root may have been able to write it."""
    if not hasattr(os, "getuid"):
        return True
    status = folder.stat()
    return status.st_uid in (0, os.getuid()) and not status.st_mode & 0o022


class KernelCache(caching.NullCache):
    """What a Numba dispatcher asks of a cache. Any failure of the disk costs only a compilation."""

    def __init__(self, module: str, name: str) -> None:
        self._name, self._engine = f"{module}.{name}", module.split(".")[1]

    def _path(self, signature: Any) -> Path:
        return cache_folder(self._engine) / f"{self._name}-{hashlib.sha256(str(signature).encode()).hexdigest()[:16]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature)
        with suppress(OSError):
            if _is_private(path.parent):
                content = path.read_bytes()
                digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
                if digest == hashlib.sha256(payload).digest():
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:
            raise TypeError(f"kernel {self._name} holds an address of this process, so it cannot be cached")
        path = self._path(signature)
        payload = serialize.dumps(compiled._reduce())
        with suppress(OSError):
            path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch) / "kernel"
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.chmod(0o644)
                draft.replace(path)
