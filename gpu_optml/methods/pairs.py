"""Explicit Runge-Kutta pairs (Hairer, Nørsett and Wanner, II.4).

    k_i = f(t + c_i h, y + h Σ a_ij k_j),    y_new = y + h Σ b_j k_j,    error = h Σ e_j k_j

Every attempt ends with the slope at its result, which the next one starts from. That costs no
more per step, and no state is accepted at which f is not finite.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Array, reshaped
from ..core.cursor import Cursor, Floats
from ..core.scheme import FRESH, SCALE, SLOPE, TERMS, TIME, Operand, Scheme, Stage
from ..core.system import Attempt, System
from .butcher import ButcherTable
from .dense_weights import dense_weights

_PULSE_OVERLAP = 0.9  # so that two samples cannot lie just outside a pulse's edges


class Tableau(ButcherTable):
    """An explicit pair: stage i uses y + h Σ a[i][j] k[j], the step is y + h Σ b[j] k[j].

    `a` has one row per stage, the first empty; rows may be padded with zeros. `embedded`
    holds the weights of the lower-order result. Entries are numbers or strings like "3/8".
    """

    stabilised = False

    @property
    def in_single_precision(self) -> "Tableau":
        return self

    @cached_property
    def fractions(self) -> list[float]:
        """Of the step, at which each of the closed rows is evaluated."""
        return [*map(float, self.c), 1.0][: len(self.closed_rows)]

    @cached_property
    def matrix(self) -> np.ndarray:
        """The closed rows, followed by the error weights."""
        rows = self.closed_rows
        matrix = np.zeros((len(rows) + 1, len(rows)))
        for i, row in enumerate((*rows, self.e)):
            matrix[i, : len(row)] = row
        return matrix

    @cached_property
    def matrix_with_state(self) -> np.ndarray:
        """With a first column, for the weights of y."""
        return np.insert(self.matrix, 0, 0.0, axis=1)

    @cached_property
    def scheme(self) -> Scheme:
        """A stage's sum is the next one's h Σ a_ij k_j."""
        slopes = [SLOPE, *(Operand("stage slope", i) for i in range(self.cost))]
        stages = tuple(
            Stage(Operand("sum", i - 1) if i else SLOPE, tuple(slopes[j] for j in self._terms(i)))
            for i in range(self.cost)
        )
        return Scheme(lambda count: stages, range(self.cost, self.cost + 1), TERMS + self.cost)

    @cached_property
    def stage_rules(self) -> "PairStages":
        table = np.zeros((self.cost, self.scheme.width))
        for i, row in enumerate(table):
            weights, terms = self.matrix[i + 2], self._terms(i)
            row[TIME], row[FRESH] = self.fractions[i + 1], weights[i + 1]
            row[TERMS : TERMS + len(terms)] = weights[terms]
        table[0, SCALE] = self.matrix[1, 0]
        heeded = [c for c, weight in zip(self.fractions, self.matrix[-1], strict=True) if weight]
        gap = float(np.diff(sorted([0.0, *heeded, 1.0])).max())
        return PairStages(self.cost, self.scheme.width, gap, tuple(table.ravel().tolist()))

    def stepper(self, system: System) -> "PairStepper":
        return PairStepper(self, system)

    def _terms(self, stage: int) -> list[int]:
        """The earlier slopes in a stage's sum."""
        return np.flatnonzero(self.matrix[stage + 2, : stage + 1]).tolist()


@dataclass(frozen=True)
class PairStages:
    stages: int
    width: int
    gap: float  # the longest part of a step in which the error estimate samples no slope
    table: Floats  # the weights for t = 0 and h = 1

    def fit(self, c: Cursor, h: float) -> float:
        return min(h, _PULSE_OVERLAP * c.pulse / self.gap)

    def count(self, c: Cursor) -> int:
        return self.stages

    def fill(self, c: Cursor, weights: Floats) -> None:
        for i in range(self.stages * self.width):
            weights[i] = c.h * self.table[i]
        for stage in range(self.stages):
            row = stage * self.width
            weights[row + TIME] = c.time_at(self.table[row + TIME])
            if stage > 0:
                weights[row + SCALE] = 1.0


class PairStepper:
    """The table is scaled by h once per attempt, so a stage is one product and one sum.

    On a short state the calls are the cost, so there y is one more row in the product.
    """

    def __init__(self, pair: Tableau, system: System) -> None:
        self._pair, self._system = pair, system
        self._space = space = system.space
        count, extra = len(pair.fractions), int(space.is_short)
        rows = space.zeros(extra + count)
        self._y, self._slopes = rows[0, :] if extra else None, rows[extra:, :]
        self._first, self._last = rows[extra, :], rows[-1, :]
        self.kept = {"slope": self._first}
        self._table = space.weights(pair.matrix_with_state if extra else pair.matrix)
        self._weights = weights = space.copy(self._table)
        self._state_weights = weights[:, 0]
        self._change_weights, self._error_weights = weights[-2, extra:-1], weights[-1, extra:]
        self._earlier = rows[extra:-1, :]
        shaped = reshaped(rows, (extra + count, *space.shape))
        self._closing = shaped[-1, ...]
        self._stages = [
            (fraction, weights[i - extra, :i], rows[:i, :], shaped[i, ...])
            for i, fraction in enumerate(pair.fractions[1:-1], extra + 1)
        ]

    def attempt(self, y: Array, c: Cursor) -> Attempt:
        space, t, h = self._space, c.t, c.h
        dot, shape = space.dot, None if len(space.shape) == 1 else space.shape
        rhs = self._system.rhs(c.radius > 0 and h * c.radius > self._pair.stability_limit)
        at_switch, holds_y = t < c.earliest or c.t_next > c.latest, self._y is not None
        self._weights[...] = h
        self._weights *= self._table
        if self._y is not None:
            self._y[...], self._state_weights[...] = y, 1.0
        for fraction, weights, earlier, slope in self._stages:
            # y comes last, so that a stage is rounded once at its scale. Leaps amplify that.
            stage = dot(weights, earlier) if holds_y else dot(weights, earlier) + y
            if at_switch or fraction > 1.0:
                time = c.time_at(fraction)
            else:
                time = c.t_next if fraction == 1.0 else t + fraction * h
            slope[...] = rhs(time, stage if shape is None else reshaped(stage, shape))
            del stage
        change = dot(self._change_weights, self._earlier)
        y_new = change + y
        stage = space.copy(y_new)
        time = c.time_at(1.0) if at_switch else c.t_next
        self._closing[...] = rhs(time, stage if shape is None else reshaped(stage, shape))
        return Attempt(y_new, change, self._last, dot(self._error_weights, self._slopes))

    def interpolant(self, h: float) -> Array:
        return self._space.dot(self._dense_weights * h, self._slopes)

    def commit(self) -> None:
        self._first[...] = self._last

    @cached_property
    def _dense_weights(self) -> Array:
        return self._space.weights(dense_weights(self._pair))
