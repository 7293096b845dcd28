"""Runs attempts, and other tasks, on several threads. Written in the subset.

The leader announces each task by raising the epoch. Every thread then claims shares of the
work, its own first. The leader takes whatever is left, so a helper that has lost its core holds
nobody up, and no result depends on who computed it.
"""

from dataclasses import fields

from ...core.cursor import RUNNING, Ints
from ...core.error_test import SQUARES
from ...core.rules import Stepping
from ..subset.tree import record_at
from ..sweeps import sweep_key
from .intrinsics import (
    atomic_advance,
    atomic_read,
    atomic_write,
    call,
    clear_vector,
    float_at,
    yield_core,
)
from .records import VECTOR_BYTES, WORD_BYTES, Box, Job, Schedule
from .tile import sweep_tile

#: Words in two cache lines, which processors fetch together.
LINE = 16
# The first line of `signals` says what to do. Then each share has one to itself.
EPOCH, TASK, RECORD, JOB, STAGES_DONE, IN_PLAN, THREADS, SHARES = range(8)
CLAIMED, DONE = range(2)
_SWEEP = 0  # as a task, whose record is its schedule

_BOX_BYTES = WORD_BYTES * len(fields(Box))
_EAGER_POLLS = 4000  # before a waiting thread starts to offer its core to others
_IDLE_POLLS = 12000  # before a helper goes to sleep: longer than the training between two plans


def run_plan(stepping: Stepping, job: Job, signals: Ints, attempt_at: int) -> None:
    """Compiled for each kind of rule, so it calls `attempt` by address."""
    c = stepping.cursor
    atomic_write(signals, IN_PLAN, 1)
    stepping.begin()
    while c.outcome == RUNNING:
        stepping.stages.fill(c, job.weights)
        call(attempt_at, job, signals, c.stages)
        if stepping.conclude(job.measures):
            commit(job)
    atomic_write(signals, IN_PLAN, 0)


def commit(job: Job) -> None:
    for i in range(job.lasting):
        _swap(job.arrays, i, job.lasting + job.bank_size + i)


def attempt(job: Job, signals: Ints, stages: int) -> None:
    for done in range(0, stages, job.depth):
        sweep(job, signals, job.schedules[sweep_key(done, stages, job.depth, job.last_row)], done)


def sweep(job: Job, signals: Ints, schedule_at: int, done: int) -> None:
    """`signals[JOB]` must say where `job` is."""
    signals[STAGES_DONE] = done
    share_out(signals, _SWEEP, schedule_at)
    if not record_at(Schedule, schedule_at).closes:
        for i in range(job.lasting, job.lasting + job.bank_size):
            _swap(job.arrays, i, i + job.bank_size)
        return
    for i in range(job.measure_count):
        job.measures[i] = 0.0
        for share in range(signals[SHARES]):
            job.measures[i] = _combined(i, job.measures[i], job.partials[_partial(job, share, i)])


def share_out(signals: Ints, task: int, record: int) -> None:
    epoch = signals[EPOCH] + 1
    signals[TASK], signals[RECORD] = task, record
    atomic_write(signals, EPOCH, epoch)
    _claim_shares(signals, 0, epoch)
    for share in range(signals[SHARES]):
        polls = 0
        while atomic_read(signals, (1 + share) * LINE + DONE) != epoch:
            polls += 1
            if polls > _EAGER_POLLS:
                yield_core()


def assist(signals: Ints, thread: int) -> None:
    """Help with tasks until no plan runs, and none has come for a while."""
    seen, polls = 0, 0
    while polls < _IDLE_POLLS:
        epoch = atomic_read(signals, EPOCH)
        if epoch != seen:
            _claim_shares(signals, thread, epoch)
            seen, polls = epoch, 0
        polls += 1
        if polls > _EAGER_POLLS:
            yield_core()
            if atomic_read(signals, IN_PLAN) != 0:  # a large grid's share outlasts the polls
                polls = _EAGER_POLLS


def _claim_shares(signals: Ints, thread: int, epoch: int) -> None:
    count = signals[SHARES]
    first = thread * count // signals[THREADS]
    for turn in range(count):
        share = (first + turn) % count
        line = (1 + share) * LINE
        is_open = atomic_read(signals, line + CLAIMED) < epoch
        if is_open and atomic_advance(signals, line + CLAIMED, epoch):
            if signals[TASK] == _SWEEP:
                _sweep_share(record_at(Job, signals[JOB]), signals, thread, share)
            else:
                call(signals[TASK], signals[RECORD], share, count, thread)
            atomic_write(signals, line + DONE, epoch)


def _sweep_share(job: Job, signals: Ints, thread: int, share: int) -> None:
    schedule = record_at(Schedule, signals[RECORD])
    scratch = job.scratch + thread * job.scratch_bytes
    for i in range(job.measure_count):
        clear_vector(scratch + i * VECTOR_BYTES)
    for tile in range(job.bounds[share], job.bounds[share + 1]):
        box = record_at(Box, job.boxes + tile * _BOX_BYTES)
        sweep_tile(job, schedule, signals[STAGES_DONE], box, scratch)
    for i in range(job.measure_count if schedule.closes else 0):
        value = 0.0
        for lane in range(0, VECTOR_BYTES, WORD_BYTES):
            value = _combined(i, value, float_at(scratch + i * VECTOR_BYTES + lane))
        job.partials[_partial(job, share, i)] = value


def _partial(job: Job, share: int, measure: int) -> int:
    return share * (job.measure_count + LINE) + measure


def _combined(measure: int, a: float, b: float) -> float:
    return a + b if measure == SQUARES else max(a, b)


def _swap(arrays: Ints, i: int, j: int) -> None:
    arrays[i], arrays[j] = arrays[j], arrays[i]
