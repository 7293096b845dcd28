"""Transforms all lines of an array along one axis. Written in the subset.

A real transform is linear over the complex numbers too, so two vectors of lines go through it as
one bundle: a sparse mixing, a complex Fourier transform in cache, and another sparse mixing.
"""

from dataclasses import dataclass

from ...core.cursor import Ints
from .fft_vectors import BUNDLE_BYTES, COMPLEX_BYTES, LANES, combine, transpose
from .intrinsics import call, copy_vector
from .records import VECTOR_BYTES


@dataclass
class Mixing:
    """Each of its results is a weighted sum of one or two of its inputs."""

    results: int
    terms: int
    inputs: Ints
    weights: int  # where they are


@dataclass
class Rows:
    """Two arrays of one shape, whose rows are padded to whole vectors."""

    source: int
    source_pitch: int
    target: int
    target_pitch: int
    count: int
    vectors: int  # in a row


@dataclass
class Lines:
    rows: Rows
    #: From cell to cell along the axis; 0 for x. For y and z, the pitches lead along the other
    #: of those two, and are the same for both arrays.
    step: int
    cells: int
    before: Mixing
    after: Mixing
    stage_count: int
    stages: Ints  # for each: where its butterflies are, their stride, and where its twiddles are
    scratch: int
    buffer_bytes: int  # each thread has two


def transform_lines(lines: Lines, share: int, shares: int, thread: int) -> None:
    rows = lines.rows
    buffer = lines.scratch + 2 * thread * lines.buffer_bytes
    halves = rows.count * rows.vectors if lines.step != 0 else (rows.count + LANES - 1) // LANES
    bundles = (halves + 1) // 2
    for bundle in range(bundles * share // shares, bundles * (share + 1) // shares):
        first, second = 2 * bundle, min(2 * bundle + 1, halves - 1)
        if lines.step != 0:
            offset = _offset(rows, first)
            gap = _offset(rows, second) - offset
            _through(lines, rows.source + offset, rows.target + offset, lines.step, gap, buffer)
        else:
            turned = buffer + lines.buffer_bytes
            _gather(rows, first * LANES, turned)
            _gather(rows, second * LANES, turned + VECTOR_BYTES)
            _through(lines, turned, turned, BUNDLE_BYTES, VECTOR_BYTES, buffer)
            _scatter(rows, first * LANES, turned)
            _scatter(rows, second * LANES, turned + VECTOR_BYTES)


def copy_rows(rows: Rows, share: int, shares: int, thread: int) -> None:
    for row in range(rows.count * share // shares, rows.count * (share + 1) // shares):
        source = rows.source + row * rows.source_pitch
        target = rows.target + row * rows.target_pitch
        for x in range(0, rows.vectors * VECTOR_BYTES, VECTOR_BYTES):
            copy_vector(target + x, source + x)


def _offset(rows: Rows, vector: int) -> int:
    return vector // rows.vectors * rows.source_pitch + vector % rows.vectors * VECTOR_BYTES


def _through(lines: Lines, source: int, target: int, step: int, gap: int, buffer: int) -> None:
    _mix(lines.before, source, step, gap, buffer, BUNDLE_BYTES, VECTOR_BYTES)
    stop = buffer + lines.cells * BUNDLE_BYTES
    for i in range(0, 3 * lines.stage_count, 3):
        call(lines.stages[i], buffer, stop, lines.stages[i + 1], lines.stages[i + 2])
    _mix(lines.after, buffer, BUNDLE_BYTES, VECTOR_BYTES, target, step, gap)


def _mix(
    mixing: Mixing, source: int, step: int, gap: int, target: int, out_step: int, out_gap: int
) -> None:
    inputs, weights = mixing.inputs, mixing.weights
    if mixing.terms == 1:
        for i in range(mixing.results):
            one = source + inputs[i] * step
            combine(target + i * out_step, out_gap, weights + i * COMPLEX_BYTES, gap, one)
    else:
        for i in range(mixing.results):
            one, other = source + inputs[2 * i] * step, source + inputs[2 * i + 1] * step
            row = weights + 2 * i * COMPLEX_BYTES
            combine(target + i * out_step, out_gap, row, gap, one, other)


def _gather(rows: Rows, row: int, turned: int) -> None:
    source, pitch = rows.source + row * rows.source_pitch, rows.source_pitch
    last = rows.count - 1 - row
    for i in range(rows.vectors):
        square = turned + i * LANES * BUNDLE_BYTES
        transpose(square, BUNDLE_BYTES, LANES, source + i * VECTOR_BYTES, pitch, last)


def _scatter(rows: Rows, row: int, turned: int) -> None:
    target, pitch = rows.target + row * rows.target_pitch, rows.target_pitch
    last = rows.count - 1 - row
    for i in range(rows.vectors):
        square = turned + i * LANES * BUNDLE_BYTES
        transpose(target + i * VECTOR_BYTES, pitch, last, square, BUNDLE_BYTES, LANES)
