"""Turns LLVM modules into machine code, which it keeps in a per-user folder."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

_DIGEST_BYTES = 32
_LOADING = threading.Lock()
#: Code stays loaded for good, since helper threads may still be running it.
_LOADED: dict[str, Any] = {}


def compiled(what: object, build: Callable[[], Any]) -> Callable[[str], int]:
    """A function that gives the address of each function in the module that `build` makes.

    The repr of `what` must tell that module from all others.
    """
    name = hashlib.sha256(_toolchain() + repr(what).encode()).hexdigest()[:32]
    with _LOADING:
        if name not in _LOADED:
            code = _read(name)
            if code is None:
                code = _machine_code(build())
                _write(name, code)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _LOADED[name] = engine
    return _LOADED[name].get_function_address


@cache
def processor() -> tuple[str, str]:
    """Its name and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _target() -> Any:
    cpu, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, features, opt=2, jit=True)


def _machine_code(source: Any) -> bytes:
    target, module = _target(), llvm.parse_assembly(str(source))
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    # The kernels are vectors already, and their rows are too short to unroll.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(target, tuning)
    passes.getModulePassManager().run(module, passes)
    return target.emit_object(module)


@cache
def _toolchain() -> bytes:
    """All else that the code depends on. Rules and printers lie all over the package."""
    digest = hashlib.sha256(repr((llvmlite.__version__, processor())).encode())
    for source in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


def _folder() -> Path:
    """Raises RuntimeError if that depends on a home, and the user has none."""
    if named := os.environ.get("GPU_OPTML_CACHE"):
        return Path(named)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpu_optml")


def _read(name: str) -> bytes | None:
    """None if the file is missing or damaged."""
    with suppress(OSError, RuntimeError):
        stored = (_folder() / f"{name}.o").read_bytes()
        code = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] == hashlib.sha256(code).digest():
            return code
    return None


def _write(name: str, code: bytes) -> None:
    """If it fails, the next process compiles for itself."""
    with suppress(OSError, RuntimeError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_folder()) as private:
            draft = Path(private, name)
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(_folder() / f"{name}.o")
