"""Lays a tableau's stages out as the levels and rings of the CPU tile kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from ...methods.tableau import Tableau


@dataclass
class Ring:
    """The last `depth` planes of one quantity; `first` is its place among all the planes."""

    name: str
    born: int  # the level that writes it
    depth: int = 1
    first: int = 0


@dataclass
class Level:
    """What happens to one vector of cells once its derivative, called `fresh`, is known."""

    number: int
    fraction: float = 0.0  # of the step, at which it evaluates
    source: Ring | None = None  # the values that it evaluates on
    sums: list[tuple[str, str]] = field(default_factory=list)
    stores: list[tuple[Ring, str]] = field(default_factory=list)
    rings: list[Ring] = field(default_factory=list)  # all that it touches


class Pipeline:
    """`lag` is 1 if cells have neighbours along the pipeline's axis, else 0."""

    def __init__(self, tableau: Tableau, lag: int) -> None:
        self._tableau, self._lag = tableau, lag
        self._rings: dict[str, Ring] = {}
        self.levels = [Level(number) for number in range(tableau.cost + 1)]
        for level in self.levels:
            self._fill(level)
        self.planes = 0
        for ring in self._rings.values():
            ring.first, self.planes = self.planes, self.planes + ring.depth

    def _fill(self, level: Level) -> None:
        tableau, last = self._tableau, len(self.levels) - 1
        # An FSAL pair's first stage arrives with the state, at level 0.
        stage = level.number - 1 + tableau.fsal
        if level.number == 0:
            self._write(level, "old", "y")
        else:
            level.fraction = float(tableau.c[stage])
            level.source = self._use(level, f"stage{stage}" if stage else "old", behind=1)
            level.sums.append(("y", self._load(level, "old")))
        if level.number == last:
            self._finish(level, stage)
            return
        if stage < 0:
            return
        change = self._sum(level, tableau.a[stage + 1], stage)
        self._write(level, f"stage{stage + 1}", f"y + h * {change}")
        if level.number < last - 1:
            self._write(level, f"k{stage}", "fresh")
            return
        # The earlier stages are in registers here, so sum them now for the last level.
        self._write(level, "errors", self._sum(level, tableau.e, stage))
        if not tableau.fsal:
            self._write(level, "advance", self._sum(level, tableau.b, stage))

    def _finish(self, level: Level, stage: int) -> None:
        def completed(ring: str, weights: Sequence[Fraction]) -> str:
            return f"({self._load(level, ring)} + {float(weights[stage])!r} * fresh)"

        tableau = self._tableau
        if tableau.fsal:
            result = self._load(level, f"stage{stage}")
        else:
            result = f"y + h * {completed('advance', tableau.b)}"
        level.sums += [("result", result), ("error", completed("errors", tableau.e))]

    def _sum(self, level: Level, weights: Sequence[Fraction], newest: int) -> str:
        terms = [
            f"{float(weight)!r} * " + ("fresh" if j == newest else self._load(level, f"k{j}"))
            for j, weight in enumerate(weights[: newest + 1])
            if weight
        ]
        return f"({' + '.join(terms) or 'zero'})"

    def _write(self, level: Level, name: str, code: str) -> None:
        ring = self._rings[name] = Ring(name, level.number)
        # All loads come before any store, so that the compiler may merge equal ones.
        level.sums.append((f"next_{name}", code))
        level.stores.append((ring, f"next_{name}"))
        level.rings.append(ring)

    def _load(self, level: Level, name: str) -> str:
        return f"load(scratch, {self._use(level, name).name} + at)"

    def _use(self, level: Level, name: str, behind: int = 0) -> Ring:
        ring = self._rings[name]
        ring.depth = max(ring.depth, 1 + self._lag * (level.number - ring.born + behind))
        if ring not in level.rings:
            level.rings.append(ring)
        return ring
