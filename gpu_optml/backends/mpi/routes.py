"""Which rows travel between which slabs to fill their halos."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from ...equations.description import Slab


def routes(
    slabs: Sequence[Slab], depth: int, wraps: bool = True
) -> Iterator[tuple[int, slice, int, slice]]:
    """Every message of an exchange: the sender and its stored rows, the receiver and its.

    A slab may be thinner than the halo, which then comes from several ranks. Unless the axis
    `wraps`, walls hide what lies beyond its ends, and nothing is sent there.
    """
    owners = np.repeat(np.arange(len(slabs)), [slab.stop - slab.start for slab in slabs])
    cells = len(owners)
    for receiver, slab in enumerate(slabs):
        for side in (range(slab.start - depth, slab.start), range(slab.stop, slab.stop + depth)):
            wanted = (row for row in side if wraps or 0 <= row < cells)
            for sender, run in groupby(wanted, lambda row: int(owners[row % cells])):
                rows = list(run)
                source = slabs[sender].halo + rows[0] % cells - slabs[sender].start
                target = slab.halo + rows[0] - slab.start
                yield (
                    sender,
                    slice(source, source + len(rows)),
                    receiver,
                    slice(target, target + len(rows)),
                )
