"""One sweep on one tile. Written in the subset, and the same for every equation and method.

Planes are copied in as the sweep's lead moves along p. Each level runs one plane behind the
last, so all that is in flight fits in a few rings of planes in cache. Each level reaches one cell
less far beyond the tile than the one before, so tiles share nothing.
"""

from dataclasses import fields

from ..subset.tree import record_at
from .intrinsics import call, copy_four_bytes, copy_vector, fence, stream_vector, word
from .records import VECTOR_BYTES, WORD_BYTES, Axis, Box, Geometry, Job, Level, Schedule

LEVEL_BYTES = WORD_BYTES * len(fields(Level))


def sweep_tile(job: Job, schedule: Schedule, done: int, box: Box, scratch: int) -> None:
    """`done` is the number of the attempt's stages that earlier sweeps have taken."""
    g, count, lag = job.geometry, schedule.levels, job.geometry.p.reach
    # The planes that are copied in are described like a level before the first.
    loading = record_at(Level, scratch + job.levels_offset)
    first = scratch + job.levels_offset + LEVEL_BYTES
    _place(loading, g, box, count, scratch + job.rings_offset)
    for n in range(count):
        level = record_at(Level, first + n * LEVEL_BYTES)
        _place(level, g, box, count - 1 - n, scratch + job.rings_offset)
        level.kernel, level.operands = schedule.steps[3 * n], schedule.steps[3 * n + 2]
        level.weights = job.weights_at + (done + schedule.steps[3 * n + 1]) * job.width * WORD_BYTES
        level.measures = scratch
        level.clocks = scratch + job.clocks_offset + n * job.clock_bytes
        level.columns = level.clocks + job.columns_offset + g.x_margin - box.x_from
        if job.prepare != 0:
            call(job.prepare, level, g)

    last, turn = record_at(Level, first + (count - 1) * LEVEL_BYTES), 0
    for lead in range(loading.p_from, box.p_to + count * lag):
        turn = turn + 1 if turn + 1 < schedule.slots else 0
        slots = schedule.turns + turn * WORD_BYTES
        if lead < loading.p_to:
            for i in range(schedule.loads):
                ring = word(slots + schedule.copies[2 * i + 1] * WORD_BYTES)
                _copy_in(g, loading, ring, job.arrays[schedule.copies[2 * i]], lead)
        for n in range(count):
            level, p = record_at(Level, first + n * LEVEL_BYTES), lead - (n + 1) * lag
            if level.p_from <= p < level.p_to:
                call(level.kernel, level, g, slots, p)
        if lead - count * lag >= box.p_from:
            for i in range(schedule.loads, schedule.loads + schedule.stores):
                ring = word(slots + schedule.copies[2 * i + 1] * WORD_BYTES)
                _copy_out(job, last, ring, job.arrays[schedule.copies[2 * i]], lead - count * lag)
    if job.streaming:
        fence()


def _place(level: Level, g: Geometry, box: Box, beyond: int, rings: int) -> None:
    """Give a level the tile's cells, and those up to `beyond` further that the grid has."""
    level.p_from, level.p_to = _lowest(g.p, box.p_from, beyond), _highest(g.p, box.p_to, beyond)
    level.m_from, level.m_to = _lowest(g.m, box.m_from, beyond), _highest(g.m, box.m_to, beyond)
    if g.joined:
        level.x_from, level.x_to = box.x_from, box.x_to
        level.x_before, level.x_after = box.x_to - VECTOR_BYTES, box.x_from
    else:
        outside = box.x_from - _lowest(g.x, box.x_from // g.item_bytes, beyond) * g.item_bytes
        level.x_from = box.x_from - whole_vectors(outside)
        level.x_to = _highest(g.x, box.x_to // g.item_bytes, beyond) * g.item_bytes
        level.x_before = level.x_from - VECTOR_BYTES
        level.x_after = level.x_from + whole_vectors(level.x_to - level.x_from)
    corner = (box.m_from - g.m_margin) * g.row_bytes + (box.x_from - g.x_margin) * g.fields
    level.rings = rings - corner


def _lowest(axis: Axis, start: int, beyond: int) -> int:
    index = start - beyond * axis.reach
    return index if axis.wraps else max(index, axis.low)


def _highest(axis: Axis, stop: int, beyond: int) -> int:
    index = stop + beyond * axis.reach
    return index if axis.wraps else min(index, axis.low + axis.cells)


def whole_vectors(size: int) -> int:
    return (size + VECTOR_BYTES - 1) // VECTOR_BYTES * VECTOR_BYTES


def _wrapped(index: int, count: int) -> int:
    return index if 0 <= index < count else index % count


def _copy_in(g: Geometry, level: Level, ring: int, array: int, p: int) -> None:
    length, stride = g.x.stored * g.item_bytes, g.fields * VECTOR_BYTES
    plane = _wrapped(p, g.p.stored) * g.m.stored
    for m in range(level.m_from, level.m_to):
        for field in range(g.fields):
            row = array + field * g.field_bytes + (plane + _wrapped(m, g.m.stored)) * g.pitch
            x = level.x_from
            target = level.rings + ring + m * g.row_bytes + x * g.fields + field * VECTOR_BYTES
            while x < level.x_to:
                start, run = x, level.x_to - x
                if g.x.wraps:
                    start = _wrapped(x, length)
                    run = min(run, length - start - VECTOR_BYTES + 1)
                if run <= 0:  # this vector straddles the row's end
                    for offset in range(0, VECTOR_BYTES, 4):
                        copy_four_bytes(target + offset, row + _wrapped(start + offset, length))
                    target += stride
                    x += VECTOR_BYTES
                for source in range(row + start, row + start + run, VECTOR_BYTES):
                    copy_vector(target, source)
                    target += stride
                    x += VECTOR_BYTES


def _copy_out(job: Job, level: Level, ring: int, array: int, p: int) -> None:
    """The last vector of a row spills into its padding, or in one dimension into the halo."""
    g, streaming = job.geometry, job.streaming
    stride = g.fields * VECTOR_BYTES
    for m in range(level.m_from, level.m_to):
        for field in range(g.fields):
            row = array + field * g.field_bytes + (p * g.m.stored + m) * g.pitch
            source = level.rings + ring + m * g.row_bytes + level.x_from * g.fields
            source += field * VECTOR_BYTES
            for target in range(row + level.x_from, row + level.x_to, VECTOR_BYTES):
                if streaming:
                    stream_vector(target, source)
                else:
                    copy_vector(target, source)
                source += stride
