"""What the engine, the compiled drivers and the row kernels tell each other.

The axes are called p, m and x, from slowest to fastest; a grid of fewer dimensions has one cell
along m, or along p too. Places along x are in bytes, and an `int` that says where is an address.
"""

from dataclasses import dataclass

from ...core.cursor import Floats, Ints
from .cache import processor

#: Wider than the registers, vectors would spill out of them.
VECTOR_BYTES = 64 if "+avx512f" in processor()[1] else 32
LINE_BYTES = 64  # of the cache
WORD_BYTES = 8
#: The names of the problem's axes, x first, by the number of dimensions.
AXIS_ROLES = {1: "x", 2: "xp", 3: "xmp"}


@dataclass
class Axis:
    """In indices of the stored cells."""

    stored: int = 1  # how many
    cells: int = 1  # of the whole grid
    low: int = 0  # where the whole grid's first lies
    reach: int = 0  # 1 if cells look at their neighbours
    wraps: bool = False


@dataclass
class Geometry:
    p: Axis
    m: Axis
    x: Axis
    fields: int
    item_bytes: int
    #: Whether a tile holds whole rows of whole vectors, whose ends the row kernels join.
    joined: bool
    # In a state.
    pitch: int  # from row to row
    field_bytes: int
    # In a ring, where the fields of each vector of cells lie side by side.
    row_bytes: int
    x_margin: int  # before a tile
    m_margin: int
    constants: Floats
    tables: Ints  # for each: where its cell 0 is, and its strides along p and m


@dataclass
class Level:
    """One pass of one stage, on one tile."""

    kernel: int
    p_from: int
    p_to: int
    m_from: int
    m_to: int
    x_from: int
    x_to: int
    x_before: int  # the vector beside the first
    x_after: int  # and beside the last
    rings: int  # where a ring's slot 0 would have m = x = 0
    operands: int  # where its ring slots are listed
    weights: int  # where its stage's row is
    clocks: int  # where the clocks' values are, and after them the columns'
    columns: int  # where the columns would have x = 0
    measures: int  # where a vector of float64 is for each of the error test's measures


@dataclass
class Box:
    """A tile's own cells."""

    p_from: int
    p_to: int
    m_from: int
    m_to: int
    x_from: int
    x_to: int


@dataclass
class Schedule:
    """A sweep as `pipeline` lays it out."""

    loads: int
    levels: int
    stores: int
    closes: bool
    slots: int  # in all rings together
    #: For each load and then each store: the index of an array, and a ring slot.
    copies: Ints
    #: For each level: its kernel, its stage, and where its ring slots are listed.
    steps: Ints
    #: Each slot's offset, twice over, so that turning the rings needs no division.
    turns: int


@dataclass
class Job:
    """One method's attempts on one grid."""

    geometry: Geometry
    #: Where the lasting arrays are, the bank that a sweep takes, and the arrays that it fills.
    arrays: Ints
    lasting: int
    bank_size: int
    streaming: bool  # whether stores should pass the cache by

    depth: int  # see SweepTable
    last_row: int
    schedules: Ints  # where each is, by `sweep_key`
    weights: Floats
    weights_at: int  # where those are
    width: int
    prepare: int  # the kernel that works out a level's clocks and columns; 0 if there are none

    boxes: int  # where the tiles' are
    bounds: Ints  # of each share of the tiles
    # Each thread's memory starts with the measures, and then has these parts.
    scratch: int
    scratch_bytes: int
    levels_offset: int
    clocks_offset: int
    clock_bytes: int  # for a level, with its columns
    columns_offset: int  # among those
    rings_offset: int

    measure_count: int
    partials: Floats  # each share's measures
    measures: Floats
