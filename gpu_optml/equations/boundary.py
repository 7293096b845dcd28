"""Reads a field's `boundary` table."""

from collections.abc import Callable, Mapping

from sympy import Expr

from .description import AXIS_NAMES, Wall
from .entry import Entry

_KINDS = ("value", "gradient")
_CONDITION = '"periodic", { value = 0 } or { gradient = 0 }'
_Read = Callable[[Entry], Expr]


def read_walls(
    field: Entry, dimensions: int, read: _Read, needed: bool
) -> tuple[tuple[Wall, Wall] | None, ...] | None:
    """Each axis's walls; None if some are missing and not `needed`."""
    boundary, axes = field.child("boundary", {}), AXIS_NAMES[:dimensions]
    keys = [f"{axis}{end}" for axis in axes for end in ("", "_low", "_high")]
    if not isinstance(boundary.value, Mapping) or any(kind in boundary for kind in _KINDS):
        if any(key in boundary for key in keys):
            raise boundary.error("give either one condition for every side, or one for each")
        wall = _condition(boundary, read)
        return ((wall, wall) if wall else None,) * dimensions
    for key in boundary.value:
        if (axis := str(key).split("_")[0]) in AXIS_NAMES[dimensions:]:
            raise boundary.child(key).error(f"the grid has no {axis} axis: remove this key")
    given = {key: _condition(entry, read) for key, entry in boundary.table("", keys).items()}

    walls = []
    for axis in axes:
        ends = [f"{axis}_low", f"{axis}_high"]
        present = [end for end in ends if end in given]
        if axis in given and present:
            raise boundary.error(f"{axis} sets both ends, so it contradicts {present[0]}: keep one")
        if axis not in given and present != ends:
            if not needed:
                continue
            missing = next(end for end in ends if end not in given) if present else axis
            raise boundary.child(missing).error(f"missing: set it to {_CONDITION}")
        low, high = (given[axis if axis in given else end] for end in ends)
        if (low is None) != (high is None):
            raise boundary.error(f'one end alone cannot be periodic: write {axis} = "periodic"')
        walls.append((low, high) if low and high else None)
    return tuple(walls) if len(walls) == dimensions else None


def _condition(entry: Entry, read: _Read) -> Wall | None:
    if isinstance(entry.value, str) and entry.value == "periodic":
        return None
    if not isinstance(entry.value, Mapping):
        raise entry.must_be(_CONDITION)
    if len(entry.table(_CONDITION, _KINDS)) != 1:
        raise entry.error("give exactly one of value and gradient")
    if "value" in entry:
        return Wall("value", read(entry.child("value")))
    return Wall("gradient", read(entry.child("gradient")))
