"""Brings the record of a checkpoint in an older format up to the present one."""

from typing import Any

from ..core.cursor import LASTING

Record = dict[str, Any]


def from_version_1(record: Record) -> Record:
    """Version 1 kept no arrays beside the state, and had the leap cycles' place in its cursor."""
    options, ledger = record["job"]["options"], record["ledger"]
    controller: Record | None = {**ledger["controller"], "radius": {}}
    if options["controller"] == "learned":
        # `auto` takes no leaps now, so it starts afresh from the state.
        controller = None if options["method"] == "auto" else _leaps(ledger["controller"])
    return record | {
        "cursor": {name: record["cursor"][name] for name in LASTING if name in record["cursor"]},
        "kept": [],
        "ledger": ledger | {"controller": controller},
    }


def _leaps(controller: Record) -> Record:
    """The model is kept. PI takes up the run, and soon leaps again."""
    prefix = "model0."
    model = {k.removeprefix(prefix): v for k, v in controller.items() if k.startswith(prefix)}
    return {"progress": {"has_leapt": bool(model)}, "radius": {}, "rule": {}, "model": model}
