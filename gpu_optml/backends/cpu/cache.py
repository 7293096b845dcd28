"""Imports generated source from a per-user folder, where Numba keeps the compiled code."""

import atexit
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

import numba

# A module is in sys.modules while it still compiles, and no other thread may use it yet.
_IMPORTING = threading.Lock()


@cache
def _folder() -> Path:
    with suppress(OSError, RuntimeError):  # the latter if the user has no home
        base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(os.environ.get("GPU_OPTML_CACHE") or Path(base, "gpu_optml"))
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return folder
    folder = Path(tempfile.mkdtemp(prefix="gpu_optml-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def _support() -> bytes:
    """What generated code is compiled with. Numba itself watches only the one file."""
    engines = Path(__file__).parent
    files = (engines / f"{name}.py" for name in ("simd", "math", "native"))
    return b"".join(map(Path.read_bytes, files)) + numba.__version__.encode()


def import_source(source: str) -> ModuleType:
    name = "gpu_optml_" + hashlib.sha256(source.encode() + _support()).hexdigest()[:24]
    with _IMPORTING:
        return sys.modules.get(name) or _load(name, source)


def _load(name: str, source: str) -> ModuleType:
    path = _folder() / f"{name}.py"
    if not path.exists():
        # Several processes may get here at once. Numba tells versions apart by the file's time,
        # so all of them give it the same.
        with tempfile.NamedTemporaryFile("wb", dir=path.parent, delete=False) as draft:
            draft.write(source.encode())
        os.utime(draft.name, (1e9, 1e9))
        Path(draft.name).replace(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
