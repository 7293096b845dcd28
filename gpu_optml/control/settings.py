"""The choices that make up a controller. Light to import, for the command line's sake."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError, suggestion

if TYPE_CHECKING:
    from ..methods.pairs import Tableau

METHOD_NAMES = ("auto", "rkf45", "bs3", "dp5", "tsit5", "rkc3", "exponential")
CONTROLLER_NAMES = ("learned", "shrink", "pi", "classic")
MODEL_NAMES = ("logistic", "perceptron", "hinge")
_LARGEST_COUNT = 10_000


@dataclass(frozen=True)
class ControlSettings:
    """The last six are the study's o, w, p, f, m and k."""

    controller: str = "learned"
    method: "str | Tableau" = "auto"
    model: Any = "logistic"  # a name, or a torch.nn.Module
    observations: int = 25
    window: int = 10
    threshold: float | None = None
    shrink_factor: float = 0.8
    max_shrinks: int = 5
    samples: int = 10

    @property
    def trust_above(self) -> float:
        """`learned` forgives more: a rejected leap costs one attempt, and a good one saves many."""
        if self.threshold is None:
            return 0.3 if self.controller == "learned" else 0.6
        return self.threshold

    def __post_init__(self) -> None:
        for name, known in (
            ("controller", CONTROLLER_NAMES),
            ("method", METHOD_NAMES),
            ("model", MODEL_NAMES),
        ):
            value = getattr(self, name)
            if isinstance(value, str) and value not in known:
                raise InputError(f"unknown {name} {value!r}: {suggestion(value, known)}")
        for name, least in (("observations", 0), ("window", 1), ("max_shrinks", 0), ("samples", 1)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) <= _LARGEST_COUNT:
                raise InputError(
                    f"{name} must be a whole number from {least} to {_LARGEST_COUNT}, not {value!r}"
                )
        if not isinstance(self.trust_above, Real) or not 0 <= self.trust_above <= 1:
            raise InputError(f"threshold must lie from 0 to 1, not {self.threshold!r}")
        if not isinstance(self.shrink_factor, Real) or not 0 < self.shrink_factor < 1:
            raise InputError(f"shrink_factor must lie between 0 and 1, not {self.shrink_factor!r}")
