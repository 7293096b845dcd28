"""What `jac`, `jac_sparsity`, `lband` and `uband` tell `auto` about a stiff problem."""

from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from ..backends.array.delegating import DelegatingEngine
from ..control.implicit_cost import Structure
from ..core.arrays import to_host
from ..core.errors import InputError
from .arguments import Request
from .host_functions import host_jacobian, host_rhs
from .user_code import on_columns

OPTIONS = ("jac", "jac_sparsity", "lband", "uband")
_SMALL = 50  # values, up to which compiled dense algebra beats sparse algebra driven from Python


def describe(given: dict[str, Any], request: Request, engine: DelegatingEngine) -> Structure | None:
    """None if the state's library may have no way to the host."""
    fun, args, y0, vectorized, _, sign = request
    if not (isinstance(y0, np.ndarray) or is_torch_array(y0) or is_cupy_array(y0)):
        return None
    size, is_complex = engine.size, engine.space.is_complex
    rhs = host_rhs(on_columns(fun, y0) if vectorized else fun, args, y0)
    structure = partial(Structure, rhs if sign > 0 else lambda s, y: -rhs(-s, y), size)
    general = ("BDF",) if is_complex else ("BDF", "Radau")
    jac, bands = given.get("jac"), _bands(given, size)
    if jac is not None and not (bands and is_complex):
        jac = host_jacobian(jac, args, y0, sign)
        matrix = jac(engine.cursor.t, to_host(engine.flat_state)) if callable(jac) else jac
        engine.tally.jacobians += callable(jac)
        if hasattr(matrix, "tocsc"):
            _check_shape("jac", matrix.shape, (size, size))
            return structure({"jac": jac}, general, _width(matrix))
        rows = sum(bands.values()) + 1 if bands else size
        _check_shape("jac", np.shape(matrix), (rows, size))
        options = {"jac": jac if callable(jac) else lambda t, y: matrix}  # LSODA takes no matrix
        if bands:
            return structure(options | bands, ("LSODA",), rows)
    else:
        options = {}
        # In single precision the differences are our own, which use no structure.
        if bands and not is_complex and not engine.compensated:
            return structure(bands, ("LSODA",), sum(bands.values()) + 1)
        if given.get("jac_sparsity") is not None and not engine.compensated:
            from scipy.sparse import csc_matrix

            pattern = csc_matrix(host_jacobian(given["jac_sparsity"], (), y0))
            _check_shape("jac_sparsity", pattern.shape, (size, size))
            if size > _SMALL or is_complex:
                return structure({"jac_sparsity": pattern}, general, _width(pattern))
    return structure(options, general if is_complex else ("LSODA", *general))


def _bands(given: dict[str, Any], size: int) -> dict[str, int]:
    if given.get("lband") is None and given.get("uband") is None:
        return {}
    bands = {name: given.get(name) or 0 for name in ("lband", "uband")}
    for name, band in bands.items():
        if not isinstance(band, int | np.integer) or not 0 <= band < size:
            raise InputError(f"{name} must be a whole number from 0 to {size - 1}, not {band!r}")
    return bands


def _check_shape(name: str, shape: tuple[int, ...], wanted: tuple[int, int]) -> None:
    if shape != wanted and not (wanted == (1, 1) and np.prod(shape) == 1):
        raise InputError(f"{name} has shape {shape}, but must have {wanted}")


def _width(matrix: Any) -> int:
    return max(int(np.diff(matrix.tocsr().indptr).max()), 1)
