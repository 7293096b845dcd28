"""A CSV file that grows as the run goes: the log of attempts, or the monitors."""

import csv
import io
from collections.abc import Iterable, Sequence

from .files import Target, writing
from .partial import PartialFile


class TableFile(PartialFile):
    def __init__(self, target: Target, columns: Sequence[str]) -> None:
        super().__init__(target, _lines([columns]))

    def add(self, rows: Iterable[Sequence[object]]) -> None:
        self.extend([_lines(rows)])

    def publish(self) -> None:
        self._check_intact()
        with writing(self.target.path):
            self.target.replace_with(self.path)
        self.close()


def _lines(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
