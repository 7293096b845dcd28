"""A description on its grid, or on one slab of it: the numbers that go with the program."""

from typing import Any

import numpy as np
from sympy import Symbol

from ..equations.array_code import evaluate
from ..equations.description import COORDINATES, Description, Slab
from .lowering import ENDS, SPACINGS, lower
from .program import Program


class Grid:
    """States have the shape (fields, z, y, x), with the slab's halo along the slowest axis."""

    def __init__(
        self, description: Description, slab: Slab | None = None, program: Program | None = None
    ) -> None:
        self.description = description
        self.program = program = program or lower(description)
        axes = description.axes
        self.slab = slab or Slab(0, axes[-1].cells)
        #: For x, y, z: the index in the whole grid of each stored cell.
        self.indices = [np.arange(axis.cells) for axis in axes[:-1]]
        self.indices.append(self.slab.indices(axes[-1].cells))
        self.shape = (len(description.fields), *map(len, reversed(self.indices)))

        #: Parameters, spacings, and coordinates as arrays that broadcast against a field.
        self.values: dict[Symbol, Any] = dict(description.parameter_values)
        for i, axis in enumerate(axes):
            along = [-1 if j == i else 1 for j in reversed(range(len(axes)))]
            self.values[COORDINATES[i]] = axis.centres(self.indices[i]).reshape(along)
            self.values[SPACINGS[i]] = axis.spacing
            self.values.update(zip(ENDS[i], (axis.low, axis.high), strict=True))
        #: The values of the program's constants and tables, in its order, in float64.
        self.constants = np.array(evaluate(list(program.constants.values()), self.values))
        self.tables = evaluate([t.expression for t in program.tables.values()], self.values)
