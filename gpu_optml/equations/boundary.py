"""Reads `boundary` tables, and checks that each operator has the walls that it needs."""

from collections.abc import Callable, Mapping

from sympy import Expr, preorder_traversal

from .algebra import ZERO
from .description import AXIS_NAMES, PERIODIC, Description, Equation, Wall, Walls
from .entry import Entry
from .names import Names
from .operators import ALONG_AN_AXIS, derivative, walled

_KINDS = ("value", "gradient")
_NO_FLUX = "no-flux"
_CONDITION = f'"{PERIODIC}", "{_NO_FLUX}", {{ value = 0 }} or {{ gradient = 0 }}'
_Read = Callable[[Entry], Expr]


def read_walls(owner: Entry, dimensions: int, read: _Read) -> tuple[Walls, ...]:
    """Of a field or a defined name, for each axis."""
    boundary, axes = owner.child("boundary", {}), AXIS_NAMES[:dimensions]
    keys = [f"{axis}{end}" for axis in axes for end in ("", "_low", "_high")]
    if not isinstance(boundary.value, Mapping) or any(kind in boundary for kind in _KINDS):
        if any(key in boundary for key in keys):
            raise boundary.error("give either one condition for every side, or one for each")
        wall = _condition(boundary, read)
        return ((wall, wall) if wall else PERIODIC,) * dimensions
    for key in boundary.value:
        if (axis := str(key).split("_")[0]) in AXIS_NAMES[dimensions:]:
            raise boundary.child(key).error(f"the grid has no {axis} axis: remove this key")
    given = {key: _condition(entry, read) for key, entry in boundary.table("", keys).items()}

    walls: list[Walls] = []
    for axis in axes:
        ends = [f"{axis}_low", f"{axis}_high"]
        present = [end for end in ends if end in given]
        if axis in given and present:
            raise boundary.error(f"{axis} sets both ends, so it contradicts {present[0]}: keep one")
        if axis not in given and present != ends:
            walls.append(None)
            continue
        low, high = (given[axis if axis in given else end] for end in ends)
        if (low is None) != (high is None):
            raise boundary.error(f'one end alone cannot be periodic: write {axis} = "periodic"')
        walls.append((low, high) if low and high else PERIODIC)
    return tuple(walls)


def _condition(entry: Entry, read: _Read) -> Wall | None:
    if isinstance(entry.value, str) and entry.value in (PERIODIC, _NO_FLUX):
        return None if entry.value == PERIODIC else Wall("gradient", ZERO, is_sealed=True)
    if not isinstance(entry.value, Mapping):
        raise entry.must_be(_CONDITION)
    if len(entry.table(_CONDITION, _KINDS)) != 1:
        raise entry.error("give exactly one of value and gradient")
    if "value" in entry:
        return Wall("value", read(entry.child("value")))
    return Wall("gradient", read(entry.child("gradient")))


def check_walls(description: Description, names: Names) -> None:
    entries = {symbol: names.fields[name] for name, symbol in names.field_symbols.items()}
    for name, value in names.defined.items():
        if not isinstance(value, tuple) and value.func is walled:
            entries.setdefault(value, names.definitions[name])
    used: set[Expr] = set()
    for equation in description.equations:
        used |= check_operators(equation.rate, description, entries, equation)
    for expr in description.study.expressions:
        used |= check_operators(expr, description, entries, None)
    for equation in description.equations:
        entry = entries[equation.symbol]
        is_bare = not any(key in entry for key in ("rate", "diffusion"))
        if is_bare and "boundary" in entry and equation.symbol not in used:
            entry.required("diffusion", "diffusion = 1.0")
    for owner, entry in entries.items():
        _check_cycles(owner, entry, description)


def check_operators(
    expr: Expr, description: Description, entries: Mapping[Expr, Entry], owner: Equation | None
) -> set[Expr]:
    """Returns the fields and defined names whose walls the operators in `expr` use."""
    used: set[Expr] = set()
    for operator in dict.fromkeys(p for p in preorder_traversal(expr) if p.func in ALONG_AN_AXIS):
        inside, axis = description.walled_parts(operator.args[0]), int(operator.args[1])
        walls = [description.walls_of(part)[axis] for part in inside]
        used.update(inside)
        if PERIODIC in walls and any(isinstance(each, tuple) for each in walls):
            raise (
                entries[inside[walls.index(PERIODIC)]]
                .child("boundary")
                .error(
                    f"periodic along {AXIS_NAMES[axis]}, but one operator takes it together with "
                    "something that has walls there: give both the same kind"
                )
            )
        # A coefficient needs no walls of its own, and neither does anything at a sealed wall.
        lacks = None in walls if operator.func is derivative else walls and not any(walls)
        if lacks and not (owner and all(owner.is_sealed(axis, end) for end in (0, 1))):
            raise _missing(entries[inside[walls.index(None)]].child("boundary", {}), axis)
    return used


def _missing(boundary: Entry, axis: int) -> Exception:
    name = AXIS_NAMES[axis]
    low, high = f"{name}_low", f"{name}_high"
    key = high if low in boundary else low if high in boundary else name
    return boundary.child(key).error(f"missing: set it to {_CONDITION}")


def _check_cycles(owner: Expr, entry: Entry, description: Description) -> None:
    for axis, end in ((axis, end) for axis in range(len(description.axes)) for end in (0, 1)):
        reached, waiting = set[Expr](), [owner]
        while waiting:
            wall = description.wall(waiting.pop(), axis, end)
            if wall and wall.kind == "value":
                found = set(description.walled_parts(wall.expression)) - reached
                reached |= found
                waiting += found
        if owner in reached:
            raise entry.child("boundary").error(
                "its value on the wall depends on itself: give a gradient, or solve for the value"
            )
