"""Brings a checkpoint in an older format, and its partial files, up to the present one."""

from typing import Any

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
    at_end = record["cursor"]["t"] == Problem(record["job"]["problem"]).description.t_end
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
        "replaceable": None,
        "ledger": ledger | {"controller": controller},
    }


def _leaps(controller: Record) -> Record:
    """The model is kept. PI takes up the run, and soon leaps again."""
    prefix = "model0."
    model = {k.removeprefix(prefix): v for k, v in controller.items() if k.startswith(prefix)}
    return {"progress": {"has_leapt": bool(model)}, "radius": {}, "rule": {}, "model": model}
