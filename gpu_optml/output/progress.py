"""The progress bar, on stderr."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_BOUNDED = "{percentage:3.0f}%|{bar}| {n:.4g} of {total:.4g} time units [{elapsed}<{remaining}]"
_ENDLESS = "{n:.6g} time units [{elapsed}]"
_NEARLY = 1 - 1e-9  # tqdm adds up differences, and warns if rounding takes them past the end


@contextmanager
def progress_bar(
    wanted: bool, start: float, end: float, now: float
) -> Iterator[Callable[[float], object]]:
    """Yields a function that takes the time reached. `end` may be infinite."""
    if not wanted:
        yield lambda t: None
        return
    from tqdm.auto import tqdm

    span = end - start
    total, look = (span, _BOUNDED) if 0 < span < math.inf else (None, _ENDLESS)
    with tqdm(initial=now - start, total=total, bar_format=look, leave=False, miniters=0) as bar:
        yield lambda t: bar.update(min(t - start, span * _NEARLY) - bar.n)
