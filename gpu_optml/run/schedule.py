"""When a run takes its snapshots."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.errors import InputError
from ..equations.description import Description
from .options import MOST_SNAPSHOTS, Options

_SAME_TIME = 1e-12  # relative: a multiple of the spacing misses a round time by a few floats


@dataclass(frozen=True, eq=False)
class Schedule:
    #: With the start and the end; or empty, if nothing wants snapshots.
    times: np.ndarray
    #: Between them, if the user asked for evenly spaced ones.
    spacing: float | None
    #: Whether the result holds them.
    in_memory: bool

    @classmethod
    def of(cls, description: Description, options: Options) -> "Schedule":
        start, end, listed = description.t_start, description.t_end, description.study.times
        count = options.intervals
        times = np.linspace(start, end, count + bool(count))
        if listed and not options.snapshots:
            times = np.array([start, *(t for t in listed if start < t < end), end])
        if not np.diff(times).all():
            raise InputError(f"t cannot tell {count} snapshots apart between {start} and {end}")
        is_asked = bool(options.snapshots or listed)
        return cls(
            times,
            (end - start) / options.snapshots if options.snapshots else None,
            is_asked and options.keep_snapshots and not options.writes_netcdf,
        )

    def ending_at(self, t: float, taken: int) -> "Schedule":
        """For a run that ends early, after `taken` snapshots."""
        times = np.union1d(self.times[:taken], [t]) if len(self.times) else self.times
        return replace(self, times=times)

    def carried_on(
        self, reached: float, description: Description, options: Options, has_new_times: bool
    ) -> "Schedule":
        """For a run that has `reached` this time, and now ends where `description` does."""
        start, end, listed = description.t_start, description.t_end, description.study.times
        taken, planned = np.split(self.times, [np.searchsorted(self.times, reached, "right")])
        spacing = None if has_new_times else self.spacing
        if spacing:
            if (count := math.ceil((end - start) / spacing)) > MOST_SNAPSHOTS:
                raise InputError(
                    f"snapshots every {spacing:g} would number {count}: give the later ones' times"
                )
            later = start + spacing * np.arange(count)
        elif listed:
            later = np.array(listed)
        elif len(self.times):
            last = self.times[-1]
            later = np.union1d(planned, np.linspace(last, max(last, end), options.intervals + 1))
        else:
            return self
        margin = _SAME_TIME * abs(later)
        later = later[(reached + margin < later) & (later < end - margin)]
        return replace(self, times=np.concatenate([taken, later, [end]]), spacing=spacing)
