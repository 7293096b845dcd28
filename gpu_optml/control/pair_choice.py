"""Chooses between two pairs for leaping, by giving the other a short trial now and then."""

from dataclasses import dataclass

_LEAST_WAIT = 200  # evaluations between trials
_WAIT_SHARE = 0.2  # of the evaluations so far


@dataclass
class PairChoice:
    """Pairs are numbered 0 and 1. A pace is the time that a pair covers per evaluation."""

    favourite: int = 0
    on_trial: bool = False  # whether the other is running
    pace_to_beat: float = 0.0
    next_trial: float = 0.0  # in evaluations

    @property
    def running(self) -> int:
        return self.favourite ^ self.on_trial

    @property
    def undecided(self) -> bool:
        """Whether a verdict waits on the running pair's pace."""
        return self.on_trial or not self.next_trial

    def review(self, pace: float, rival_ceiling: float, evaluations: int, plan_cost: int) -> None:
        """Take in the running pair's pace, given the most that the other could ever reach."""
        wait = max(_LEAST_WAIT, plan_cost, _WAIT_SHARE * evaluations)
        if self.on_trial:
            self.on_trial = False
            lead = pace / self.pace_to_beat
            self.favourite ^= lead > 1
            # A clear result stays true for longer.
            self.next_trial = evaluations + wait * min(max(lead, 1 / lead) ** 2, 3.0)
        elif evaluations >= self.next_trial and rival_ceiling > 1.05 * pace:
            self.on_trial, self.pace_to_beat = True, pace
        self.next_trial = self.next_trial or evaluations
