"""The progress bar, on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOOK = "{percentage:3.0f}%|{bar}| t = {n:.4g} of {total:.4g} [{elapsed}<{remaining}]"


@contextmanager
def progress_bar(wanted: bool, start: float, end: float) -> Iterator[Callable[[float], object]]:
    """Yields a function that takes the time reached."""
    if not wanted:
        yield lambda t: None
        return
    from tqdm import tqdm

    with tqdm(initial=start, total=end, bar_format=_LOOK, leave=False, miniters=0) as bar:
        # tqdm adds up the differences, and warns if rounding takes them past the end.
        yield lambda t: bar.update(min(t, end * (1 - 1e-9)) - bar.n)
