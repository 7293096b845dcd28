"""Reads the arguments, runs, prints, and turns every failure into a message and a status."""

import gc
import json
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from types import FrameType
from typing import Any

from ..core.errors import InputError
from ..equations.presets import preset_text
from ..output.locks import remove_lock_files
from ..run.api import resume, solve
from ..run.launcher import launched, wait_to_speak, world
from ..run.options import DEFAULT_PROBLEM
from ..run.signals import Interrupted, SignalLatch, handling_signals
from .parser import make_parser
from .report import describe_error, describe_presets, describe_run

SOLVED, FAILED, BAD_INPUT, SIGNALLED = 0, 1, 2, 128


def program() -> int:
    """`main`, for a process that does nothing else."""
    # torch and SymPy load a million objects. Searching them for garbage, as they load
    # and again at exit, would take a third of a small run's time.
    gc.set_threshold(2_000_000)
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    as_json = False
    try:
        arguments = vars(make_parser().parse_args(argv))
        as_json = arguments.pop("json")
        if (text := _information(arguments)) is None:
            _join_ranks()
            # Whatever a library prints must not spoil the JSON.
            with handling_signals(_stop_at_once), redirect_stdout(sys.stderr):
                run = _run(arguments)
            text = json.dumps({"status": "solved", **run}) if as_json else describe_run(run)
        _say(text)
    except InputError as error:
        _complain(f"error: {describe_error(error)}")
        return BAD_INPUT
    except (Exception, KeyboardInterrupt) as error:
        if sys.flags.dev_mode:
            raise
        message, stopped = describe_error(error), isinstance(error, KeyboardInterrupt)
        _complain(message)
        if as_json:
            outcome = {"status": "interrupted" if stopped else "failed", "message": message}
            _say(json.dumps(outcome | getattr(error, "summary", {})))
        number = error.signal if isinstance(error, Interrupted) else signal.SIGINT
        return SIGNALLED + number if stopped else FAILED
    return SOLVED


def _information(arguments: dict[str, Any]) -> str | None:
    """Takes out the options that only print something, and returns that."""
    wants_help, wants_list, preset = (
        arguments.pop(name) for name in ("help", "list_presets", "print_preset")
    )
    if wants_help:
        return make_parser().format_help().rstrip()
    if wants_list:
        return describe_presets()
    return None if preset is None else preset_text(preset).removesuffix("\n")


def _run(options: dict[str, Any]) -> dict[str, Any]:
    problem, checkpoint, assignments = (options.pop(name) for name in ("problem", "resume", "set"))
    options.update(parameters=assignments and dict(assignments), progress=sys.stderr.isatty())
    if checkpoint is not None:
        return resume(checkpoint, problem=problem, **options).summary()
    takers = (str(options["out"]).endswith(".nc"), options["plot"], options["animation"])
    if options["save"] is not None and not any(takers):
        raise InputError("--save needs somewhere to go: --out F.nc, --plot or --animation")
    if options["snapshots"] is not None and not (any(takers) or options["monitors"]):
        raise InputError("--snapshots needs somewhere to go: --out F.nc, --plot or --animation")
    if options["checkpoint_every"] is not None and options["checkpoint"] is None:
        raise InputError("--checkpoint-every needs --checkpoint F")
    problem = DEFAULT_PROBLEM if problem is None else problem
    return solve(problem, keep_snapshots=False, **options).summary()


def _join_ranks() -> None:
    """Until then, a rank that leaves on a signal would keep the others waiting for it."""
    latch = SignalLatch()
    with handling_signals(latch):
        world()
    if latch.number:
        _stop_at_once(latch.number, None)


def _stop_at_once(number: int, frame: FrameType | None) -> None:
    """While there is nothing to save. An exception could get lost in an import or a compiler."""
    rank, size = launched()
    remove_lock_files()
    time.sleep(wait_to_speak(rank, size))
    who = f"rank {rank} " if rank else ""
    os.write(2, f"gpu-optml: {who}stopped by {signal.Signals(number).name}\n".encode())
    os._exit(SIGNALLED + number)


def _say(text: str) -> None:
    if launched()[0] == 0:
        with suppress(BrokenPipeError):  # as after `| head`
            print(text, flush=True)


def _complain(text: str) -> None:
    if launched()[0] == 0:
        print(f"gpu-optml: {text}", file=sys.stderr, flush=True)
    else:
        time.sleep(0.5)  # a launcher may kill rank 0 as soon as another has failed
