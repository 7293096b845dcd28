"""Tells whether `fun` may depend on time, and so which pulses the steps must meet."""

import dis
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from ..core.system import Goal
from .arguments import FOREVER

# Shares of the span; see `Goal`.
_PULSE, _STIFF_PULSE = 0.1, 1e-3
_RESOLVED = 1e-13  # of t
#: With these, code can reach an argument without naming it.
_INTROSPECTION = {"locals", "vars", "eval", "exec", "_getframe", "currentframe", "f_locals"}


def with_pulses(goal: Goal, fun: Callable[..., Any]) -> Goal:
    if goal.t_end == FOREVER or _ignores_argument(fun, 0):
        return goal
    span, least = goal.t_end - goal.t_start, _RESOLVED * max(-goal.t_start, goal.t_end)
    pulse, stiff_pulse = (max(share * span, least) or math.inf for share in (_PULSE, _STIFF_PULSE))
    return replace(goal, pulse=pulse, stiff_pulse=stiff_pulse)


def _ignores_argument(fun: Any, position: int) -> bool:
    """Whether its code plainly never loads this one."""
    if isinstance(fun, FunctionType):
        return _never_loads(fun.__code__, position)
    if isinstance(fun, MethodType):
        return _ignores_argument(fun.__func__, position + 1)
    if type(fun) is partial:
        return _ignores_argument(fun.func, position + len(fun.args))
    call = inspect.getattr_static(type(fun), "__call__", None)
    return isinstance(call, FunctionType) and _ignores_argument(call, position + 1)


@lru_cache
def _never_loads(code: CodeType, position: int) -> bool:
    if position >= code.co_argcount or _INTROSPECTION.intersection(code.co_names):
        return False
    name = code.co_varnames[position]
    # From Python 3.13, one instruction may name two variables.
    loads = (i.argval for i in dis.get_instructions(code) if "LOAD_FAST" in i.opname)
    is_loaded = any(name in (names if isinstance(names, tuple) else [names]) for names in loads)
    return not is_loaded and name not in code.co_cellvars
