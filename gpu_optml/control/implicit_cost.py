"""What an implicit solver's steps cost, by formula, in evaluations of `fun`."""

from typing import Any, NamedTuple

from ..core.system import Function

# An evaluation takes as long as arithmetic on this many values beyond the state's own,
_CALL_VALUES = 2000
_FLOPS_PER_VALUE = 50  # and LAPACK does this many operations in the time of one value.
_SPARSE_FACTORISATION = 100.0  # as on a plane grid
_STEPS_PER_JACOBIAN = 6
_EVALUATIONS = {"LSODA": 2.0, "BDF": 3.0, "Radau": 7.0}  # in a step
_BOOKKEEPING = {"LSODA": 0.5, "BDF": 12.0, "Radau": 20.0}  # LSODA's is compiled


class Structure(NamedTuple):
    """A problem as SciPy's solvers take it: on the host, and in forward time."""

    fun: Function
    size: int
    #: What is known of the Jacobian.
    options: dict[str, Any]
    #: The names of the solvers that can use that, the cheapest first.
    solvers: tuple[str, ...]
    #: The most entries in a row, if it is sparse or banded.
    width: int | None = None

    def step_cost(self, solver: str) -> float:
        """To be expected."""
        jacobians = 1 / _STEPS_PER_JACOBIAN
        columns = 1 if "jac" in self.options else self.width or self.size
        return _EVALUATIONS[solver] + jacobians * columns + self.algebra_cost(solver, 1, jacobians)

    def algebra_cost(self, solver: str, steps: int, factorisations: float) -> float:
        """All but the evaluations."""
        operations = self.size * (self.width or self.size) ** 2
        each = operations / (_FLOPS_PER_VALUE * (self.size + _CALL_VALUES))
        if self.width is not None and solver != "LSODA":
            each = max(each, _SPARSE_FACTORISATION)
        return steps * _BOOKKEEPING[solver] + factorisations * each
