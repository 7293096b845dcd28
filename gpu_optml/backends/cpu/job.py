"""Sets one method up on one grid: compiles its kernels, and fills in the drivers' records."""

import math

import numpy as np

from ...core.error_test import PEAKS
from ...core.scheme import Operand, Scheme
from ...core.system import Goal
from ...discrete.grid import Grid
from ...equations.operators import member_sum
from ...equations.printer import Printer
from ..sweeps import SLOPE_ALONE, Sweep, SweepTable
from . import tiling
from .cache import compiled
from .loop_nest import nest_loops
from .memory import aligned_zeros, padded_tables, row_padding
from .native import Pinned
from .pipeline import Form, Pipeline, lay_out
from .records import AXIS_ROLES, VECTOR_BYTES, WORD_BYTES, Axis, Geometry, Job, Schedule
from .row_kernels import kernel_module
from .threads import LINE
from .tile import LEVEL_BYTES, whole_vectors

_BYTE, _INT64 = np.dtype(np.uint8), np.dtype(np.int64)


class CompiledJob:
    def __init__(
        self,
        grid: Grid,
        dtype: np.dtype,
        goal: Goal,
        scheme: Scheme,
        sweeps: SweepTable,
        lasting: tuple[Operand, ...],
        threads: int,
    ) -> None:
        self.sweeps, self.lasting, self._pin = sweeps, lasting, Pinned()
        nest, pin = nest_loops(grid.program), self._pin
        lag = int(grid.program.dimensions > 1 and grid.program.couples(grid.program.dimensions - 1))
        pipelines = {
            sweep: lay_out(sweep, lasting, sweeps.bank_size, nest.groups, lag)
            for sweep in (*sweeps.sweeps.values(), SLOPE_ALONE)
        }
        forms = sorted({step.form for each in pipelines.values() for step in each.steps})
        address = compiled(
            (_identity(grid), dtype, forms), lambda: kernel_module(nest, dtype, forms)
        )
        kernels = {form: address(f"row{i}") for i, form in enumerate(forms)}

        levels = max(len(each.steps) for each in pipelines.values())
        slots = max(each.slots for each in pipelines.values())
        tiles = tiling.Tiling(grid, dtype, levels, slots, threads)
        #: Where each sweep's `Schedule` is.
        self.schedules = {
            sweep: pin.record(self._schedule(sweep, each, kernels, tiles.plane_bytes))
            for sweep, each in pipelines.items()
        }
        by_key = np.zeros(max(sweeps.sweeps) + 1, np.int64)
        by_key[list(sweeps.sweeps)] = [self.schedules[sweep] for sweep in sweeps.sweeps.values()]

        count, shares = 1 + PEAKS * grid.shape[0], tiling.share_count(grid, dtype, threads)
        clocks = whole_vectors(len(grid.program.clocks) * WORD_BYTES)
        clock_bytes = clocks + len(nest.columns) * tiles.row_bytes // grid.shape[0]
        parts = (
            count * VECTOR_BYTES,
            whole_vectors((1 + levels) * LEVEL_BYTES),
            levels * clock_bytes,
        )
        offsets = np.cumsum([*parts, slots * tiles.plane_bytes + LINE * WORD_BYTES]).tolist()
        #: See `Job`.
        self.arrays = aligned_zeros(len(lasting) + sweeps.bank_size + self.result_count, _INT64)
        self.weights = np.zeros(scheme.counts[-1] * scheme.width)
        self.measures = np.zeros(count)
        self.record = Job(
            self._geometry(grid, dtype, goal, tiles, levels),
            self.arrays,
            len(lasting),
            sweeps.bank_size,
            streaming=not tiling.fits_in_cache(grid, dtype, len(self.arrays)),
            depth=sweeps.depth,
            last_row=sweeps.last_row,
            schedules=by_key,
            weights=self.weights,
            weights_at=pin(self.weights),
            width=scheme.width,
            prepare=address("prepare") if grid.program.clocks or nest.columns else 0,
            boxes=pin(tiles.boxes),
            bounds=np.arange(shares + 1) * len(tiles.boxes) // shares,
            scratch=pin(aligned_zeros(threads * offsets[-1], _BYTE)),
            scratch_bytes=offsets[-1],
            levels_offset=offsets[0],
            clocks_offset=offsets[1],
            clock_bytes=clock_bytes,
            columns_offset=clocks,
            rings_offset=offsets[2],
            measure_count=count,
            partials=np.zeros(shares * (count + LINE)),
            measures=self.measures,
        )
        self.address = pin.record(self.record)

    @property
    def result_count(self) -> int:
        """The most arrays that a sweep fills."""
        return max(len(self.lasting), self.sweeps.bank_size)

    def _schedule(
        self, sweep: Sweep, pipeline: Pipeline, kernels: dict[Form, int], plane_bytes: int
    ) -> Schedule:
        pin = self._pin
        return Schedule(
            len(pipeline.loads),
            len(pipeline.steps),
            len(pipeline.stores),
            sweep.closes,
            pipeline.slots,
            copies=[*pipeline.loads, *pipeline.stores],
            steps=[(kernels[step.form], step.stage, pin(step.slots)) for step in pipeline.steps],
            turns=pin(np.arange(2 * pipeline.slots) % pipeline.slots * plane_bytes),
        )

    def _geometry(
        self, grid: Grid, dtype: np.dtype, goal: Goal, tiles: tiling.Tiling, levels: int
    ) -> Geometry:
        program, axes = grid.program, {role: Axis() for role in "pmx"}
        for i, role in enumerate(AXIS_ROLES[program.dimensions]):
            axes[role] = Axis(
                stored=len(grid.indices[i]),
                cells=grid.description.axes[i].cells,
                low=grid.slab.halo - grid.slab.start if i == program.dimensions - 1 else 0,
                reach=int(program.couples(i)),
                wraps=program.wraps(i),
            )
        pitch = row_padding(grid, dtype)[1] * dtype.itemsize
        self._tables, listed = padded_tables(grid, dtype, levels)
        return Geometry(
            **axes,
            fields=grid.shape[0],
            item_bytes=dtype.itemsize,
            joined=tiles.joined,
            pitch=pitch,
            field_bytes=math.prod(grid.shape[1:-1]) * pitch,
            row_bytes=tiles.row_bytes,
            x_margin=tiles.x_margin * dtype.itemsize,
            m_margin=tiles.m_margin,
            constants=np.array([*grid.constants, goal.rtol, goal.atol], float),
            tables=np.array(listed, np.int64),
        )


def _identity(grid: Grid) -> object:
    """All of a program that its kernels depend on, with every digit."""
    program = grid.program
    expressions = [*program.clocks.values()]
    for each in program.passes:
        expressions += [*each.results.values(), *each.ghosts.values()]
    return (
        (program.dimensions, len(program.fields), len(program.constants)),
        sorted(map(str, program.families.items())),
        [table.axes for table in program.tables.values()],
        [
            (list(each.results), [(n.symbol, n.ghost is None) for n in each.neighbours])
            for each in program.passes
        ],
        [Printer()(e.args[0] if e.func is member_sum else e) for e in expressions],
    )
