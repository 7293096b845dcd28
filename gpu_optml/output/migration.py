"""Brings a checkpoint in an older format, and its partial files, up to the present one."""

from typing import Any

import numpy as np

from ..core.cursor import LASTING
from ..equations.file import Problem
from .classic import classic_header, field_bytes
from .layout import Layout

Record = dict[str, Any]


def version_1_header(layout: Layout) -> bytes:
    """Of the partial NetCDF file. It had no attributes, and chose its width by one field's size."""
    return classic_header(layout, 4 if field_bytes(layout) < 2**31 else 8, {})


def from_version_1(record: Record, has_partial_files: bool) -> Record:
    """Version 1 kept no arrays beside the state, and had the leap cycles' place in its cursor.

    It was saved for the last time before the outputs were written, and knew nothing of them.
    """
    t_end = Problem(record["job"]["problem"]).description.t_end
    at_end = record["cursor"]["t"] == t_end
    options, ledger = record["job"]["options"], record["ledger"]
    controller: Record | None = {**ledger["controller"], "radius": {}}
    if options["controller"] == "learned":
        # `auto` takes no leaps now, so it starts afresh from the state.
        controller = None if options["method"] == "auto" else _leaps(ledger["controller"])
    return record | {
        "cursor": {name: record["cursor"][name] for name in LASTING if name in record["cursor"]},
        "job": record["job"] | {"data": {"sources": [], "checksums": {}}},
        "kept": [],
        "modes": None,
        "finished": at_end and not has_partial_files,
        "ended_by": "t_end" if at_end else None,
        "schedule": _schedule(options, t_end),
        "monitoring": None,
        "recorders": _recorders(record["recorders"]),
        "replaceable": None,
        "ledger": ledger | {"controller": controller},
    }


def _schedule(options: Record, t_end: float) -> Record:
    asked, writes_netcdf = options["snapshots"], str(options["out"]).endswith(".nc")
    count = asked or (50 if options["animation"] else 4 if options["plot"] else int(writes_netcdf))
    return {
        "times": np.linspace(0, t_end, count + bool(count)),
        "spacing": t_end / asked if asked else None,
        "in_memory": bool(asked and options["keep_snapshots"] and not writes_netcdf),
    }


def _recorders(recorders: Record) -> Record:
    """Its frames were few enough already. As snapshot 0's, all are kept."""
    if not (pictures := recorders.get("pictures")):
        return recorders
    return recorders | {
        "pictures": pictures | {"indices": [0] * len(pictures["times"]), "stride": 1}
    }


def _leaps(controller: Record) -> Record:
    """The model is kept. PI takes up the run, and soon leaps again."""
    prefix = "model0."
    model = {k.removeprefix(prefix): v for k, v in controller.items() if k.startswith(prefix)}
    return {"progress": {"has_leapt": bool(model)}, "radius": {}, "rule": {}, "model": model}
