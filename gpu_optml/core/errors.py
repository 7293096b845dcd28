"""The two ways a run can go wrong."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The request makes no sense, and no work was done. Exit status 2."""


class IntegrationError(RuntimeError):
    """The integration could not go on past time `t`. Exit status 1."""

    def __init__(self, t: float, cause: str) -> None:
        super().__init__(t, cause)
        self.t = t
        self.cause = cause

    def __str__(self) -> str:
        return f"stopped at t = {self.t:.9g}: {self.cause}"


def suggestion(word: object, known: Iterable[str]) -> str:
    """What to tell someone who gave a name that is not among the `known` ones."""
    names = list(known)
    same_letters = [name for name in names if name.lower() == str(word).lower()]
    close = same_letters or get_close_matches(str(word), names, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"
