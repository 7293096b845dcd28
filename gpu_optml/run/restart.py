"""Carries an engine's cursor and arrays, and any other states, through a checkpoint."""

from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.cursor import LASTING
from ..core.engine import Engine
from ..core.system import Method
from ..output.checkpoint import Checkpoint
from .setup import Placement


def capture(engine: Engine, others: list[Array]) -> tuple[dict[str, Any], list[Array]]:
    """The engine's part of a checkpoint's record, and the checkpoint's states."""
    kept = engine.kept() if engine.method else {}  # a run may end before its first step
    cursor = {name: getattr(engine.cursor, name) for name in LASTING}
    record = {"cursor": cursor, "kept": list(kept), "modes": engine.modes()}
    return record, [engine.state, *kept.values(), *others]


def restore(
    saved: Checkpoint, placement: Placement, method: Method | None, others: list[Array]
) -> None:
    """The engine was made with the checkpoint's state. This gives it the rest."""
    engine, record = placement.engine, saved.record
    # The slope that `use` works out again was counted already, so the counts come after it.
    engine.cursor.t = record["cursor"]["t"]
    if method:
        engine.use(method)
    for name, value in record["cursor"].items():
        setattr(engine.cursor, name, value)
    if record["modes"]:
        engine.load_modes(record["modes"])
    kept = engine.kept() if method else {}
    state = np.empty(engine.state.shape, record["job"]["options"]["dtype"])
    for index, array in enumerate([*(kept[name] for name in record["kept"]), *others], 1):
        saved.read_state(index, placement.grid.slab.start, state)
        array[...] = placement.backend.to_device(state)
