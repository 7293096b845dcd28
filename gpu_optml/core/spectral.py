"""What a method may ask of a problem whose linear part a transform diagonalises."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from .arrays import Array
from .cursor import Cursor


class Outcome(NamedTuple):
    """Of a formula at one place."""

    results: Sequence[Any]
    #: Their squared sizes are summed over all places.
    squares: Sequence[Any] = ()
    #: Of these, which are not negative, the largest is kept.
    peaks: Sequence[Any] = ()


#: Takes a `Maths`, the numbers and the arrays' values, and uses only arithmetic and `abs` besides.
Formula = Callable[[Any, Sequence[Any], Sequence[Any]], Outcome]


class Maths(Protocol):
    def exp(self, x: Any) -> Any: ...

    def maximum(self, a: Any, b: Any) -> Any: ...

    def where_below(
        self, x: Any, limit: float, rare: Callable[[], list[Any]], usual: list[Any]
    ) -> list[Any]:
        """The `rare` values where x is below the limit. Elsewhere they may not be worked out."""


class Workspace(Protocol):
    """Float64 arrays, and formulas that run over them place by place."""

    def zeros(self, shape: tuple[int, ...], is_complex: bool = False) -> Array: ...

    def apply(
        self,
        formula: Formula,
        numbers: Sequence[float],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> list[float]:
        """Returns the sums of the squares, and then the peaks. An output may be an input too."""


class Modes(Protocol):
    """Of one field."""

    #: In the form that the workspace's formulas take beside `zeros()`.
    eigenvalues: Array

    def zeros(self) -> Array: ...

    @property
    def forward(self) -> Callable[[Array, Array], None]:
        """From values on the grid, into an array of `zeros()`."""

    @property
    def keep_real(self) -> Callable[[Array], None]:
        """Makes modes exactly those of a real array."""


class SpectralSystem(Protocol):
    workspace: Workspace

    @property
    def modes(self) -> Sequence[Modes]: ...

    def slopes(self, t: float) -> Array:
        """At the modes that `place` was last given."""

    def place(self, field: int, modes: Array) -> None: ...

    def place_results(self) -> None:
        """Of all fields, once they are measured."""

    def measure(self, field: int, modes: Array) -> list[float]:
        """Adds an error to the field's placed values, which makes them the attempt's result.

        Returns its sum of squared errors and its peaks, as `error_test` has them. It may
        overwrite the error's `modes`.
        """


class SpectralStepper(Protocol):
    def start(self, slope_time: float, t: float, state: Array) -> None:
        """Forget all earlier steps. The system holds `state`, which is that at t."""

    def attempt(self, c: Cursor) -> list[float]:
        """Returns the error test's measures."""

    def commit(self, c: Cursor) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@runtime_checkable
class SpectralMethod(Protocol):
    """It has all of a `Method` but the scheme and the stepper."""

    def spectral_stepper(self, system: SpectralSystem) -> SpectralStepper: ...
