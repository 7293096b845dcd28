"""Adaptive Runge-Kutta integration with learned step control, on CPU and GPU."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that a run imports only the libraries it needs.
_HOMES = {
    "Controller": "core.plan",
    "Feedback": "core.rules",
    "InputError": "core.errors",
    "IntegrationError": "core.errors",
    "Interrupted": "run.signals",
    "Plan": "core.plan",
    "Problem": "equations.file",
    "Result": "run.result",
    "Tableau": "methods.pairs",
    "resume": "run.api",
    "solve": "run.api",
    "solve_ivp": "ivp.solve",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
