"""The log of attempts, as CSV."""

import csv
import io

import numpy as np

from .files import Target, writing
from .partial import PartialFile


class StepsFile(PartialFile):
    def __init__(self, target: Target) -> None:
        super().__init__(target, b"t,h,error,accepted,method\n")

    def add(self, method: str, attempts: np.ndarray) -> None:
        text = io.StringIO()
        rows = ((t, h, error, int(passed), method) for t, h, error, passed in attempts.tolist())
        csv.writer(text, lineterminator="\n").writerows(rows)
        self.extend([text.getvalue().encode()])

    def publish(self) -> None:
        self._check_intact()
        with writing(self.target.path):
            self.target.replace_with(self.path)
        self.close()
