"""The log of attempts, as CSV."""

import csv
import io
from pathlib import Path

import numpy as np

from .files import rename, writing
from .partial import PartialFile


class StepsFile(PartialFile):
    def __init__(self, target: Path) -> None:
        super().__init__(target, b"t,h,error,accepted,method\n")

    def add(self, method: str, attempts: np.ndarray) -> None:
        text = io.StringIO()
        rows = ((t, h, error, int(passed), method) for t, h, error, passed in attempts.tolist())
        csv.writer(text, lineterminator="\n").writerows(rows)
        self.extend([text.getvalue().encode()])

    def publish(self) -> None:
        with writing(self.target):
            rename(self.path, self.target.resolve())
        self.close()
