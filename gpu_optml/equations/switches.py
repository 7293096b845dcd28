"""Finds every time at which a condition on t alone switches, however brief or frequent.

Interval arithmetic shows over which stretches no condition can switch. The others are cut ever
finer, from the left, until they lie between neighbouring floats.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
from sympy import Expr, Symbol

from ..core.loop import Switch
from .description import TIME
from .intervals import Bounds, enclose, enclose_test, is_undefined

_PIECES = 4  # that a stretch is cut into
_BATCH = 4096  # stretches
_FINEST = 1e-30  # of the run: floats crowd together near t = 0
# Bounds stay loose where a test touches 0 without crossing it. After this many stretches without
# a switch, the search trusts the ends of stretches that are coarser than those it has reached.
_FRUITLESS = 2**20
_COARSEST = 2.0**-16  # of the run
_SAME_TIME = 16  # floats. Rounding can make one switch flicker
_MARGIN = 1e-13  # of the run: kernels round their conditions differently


class Conditions(NamedTuple):
    """Expressions in t and parameters."""

    signs: tuple[Expr, ...]  # matter by whether they are positive
    floors: tuple[Expr, ...]  # matter by their whole part


def switches(
    conditions: Conditions, parameters: Mapping[Symbol, float], start: float, end: float
) -> Iterator[Switch]:
    """In order, and only as far as they are asked for."""
    if not any(conditions):
        return
    search = _Search(conditions, parameters, start, end)
    margin = _MARGIN * max(abs(start), abs(end))
    before, last = -np.inf, None
    for low, high in chain(_merged(search.brackets()), [(np.inf, np.inf)]):
        if last is not None:
            gap = min(margin, (low - last[1]) / 4)
            # In `t > 1` and `t < 1` alike, the time that the user means is the rounder one.
            t = start if last[0] == start else min(last, key=lambda time: len(repr(time)))
            yield Switch(before, t, last[1] + gap)
        before = low - min(margin, (low - (last[1] if last else start)) / 4)
        last = low, high


def _merged(brackets: Iterable[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    held = None
    for low, high in brackets:
        if held and low - held[1] > _SAME_TIME * np.spacing(abs(low)):
            yield held
            held = None
        held = (held[0] if held else low), high
    if held:
        yield held


class _Search:
    def __init__(
        self, conditions: Conditions, parameters: Mapping[Symbol, float], start: float, end: float
    ) -> None:
        self._conditions, self._span = conditions, end - start
        self._known = {symbol: (np.float64(value),) * 2 for symbol, value in parameters.items()}
        self._pending = [np.array([[start], [end]])]

    def brackets(self) -> Iterator[tuple[float, float]]:
        """Neighbouring times between which a condition switches."""
        fruitless, trusted = 0, 0.0
        while self._pending:
            stretches = self._pending.pop()
            stretches = stretches[:, self._may_switch(*stretches)]
            low, high = stretches
            is_finest = high - low <= np.maximum(np.spacing(abs(low)), _FINEST * self._span)
            if (is_short := is_finest | (high - low <= trusted)).any():
                kept = ~is_short | (self._outcomes(low, low) != self._outcomes(high, high)).any(
                    (0, 1)
                )
                stretches, is_finest = stretches[:, kept], is_finest[kept]
            if is_finest.all():
                yield from zip(*stretches.tolist(), strict=True)
                fruitless *= not is_finest.size
            else:
                self._pending += reversed(_cut(*stretches))
            if (fruitless := fruitless + len(low)) > _FRUITLESS:
                trusted = min(_PIECES**2 * max(trusted, (high - low).max()), _COARSEST * self._span)
                fruitless = 0

    def _may_switch(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        least, most = self._outcomes(low, high)
        return (least != most).any(axis=0)

    def _outcomes(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The least and the greatest of each condition's, on each stretch."""
        known: dict[Expr, Bounds] = {**self._known, TIME: (low, high)}
        signs, floors = self._conditions
        with np.errstate(all="ignore"):
            outcomes = [
                *(enclose_test(test, known) for test in signs),
                *(_whole_parts(expr, known) for expr in floors),
            ]
        return np.array(outcomes, float).swapaxes(0, 1)


def _whole_parts(expr: Expr, known: dict[Expr, Bounds]) -> Bounds:
    """0 where it is undefined; they differ where that is not known."""
    low, high = np.floor(enclose(expr, known))
    unknown = np.isnan(low) | np.isnan(high)
    return np.where(unknown, 0, low), np.where(unknown, ~is_undefined(expr, known), high)


def _cut(low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """Batches of shorter stretches, in order."""
    edges = np.minimum(np.linspace(low, high, _PIECES + 1, axis=1), high[:, None])
    pieces = np.stack([edges[:, :-1].ravel(), edges[:, 1:].ravel()])
    pieces = pieces[:, pieces[0] < pieces[1]]
    return np.array_split(pieces, -(-pieces.shape[1] // _BATCH), axis=1)
