"""Takes hold of a run's files, and refuses those that it may not replace."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..core.errors import InputError
from ..output.checkpoint import Checkpoint, is_checkpoint
from ..output.files import Target, check_targets, digest, has_content
from ..output.locks import holding
from .job import Job
from .team import Team


class Claims:
    """A run's files. Only the leader touches them."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.targets = {name: Target(name, path) for name, path in job.options.files.items()}
        self.checkpoint = self.targets.get("checkpoint")
        self._outputs = [each for each in self.targets.values() if each is not self.checkpoint]
        #: For the checkpoint: the digest of the file that each output may replace. That is the
        #: one that the run found at its start, and at its end the one that it wrote.
        self.replaceable: dict[str, str | None] = {}

    @contextmanager
    def held(self, team: Team) -> Iterator[None]:
        with ExitStack() as locks:
            team.lead(lambda: self._take(locks))
            yield
            team.lead(locks.close)  # before any rank goes on, perhaps to a run of its own

    def note_outputs(self) -> None:
        """The outputs as they are now may be replaced, after a resume too."""
        if self.checkpoint:
            self.replaceable = {each.option: digest(each.real) for each in self._outputs}

    def settle_doubts(self) -> None:
        """Before a run is carried on, which changes every output: each must be known by now."""
        for target in self._outputs:
            if target.in_doubt:
                raise target.refusal(
                    "may hold another run's result, as the checkpoint does not know it: carry on "
                    f"with another --{target.option}, or move that file away"
                )
            if target.option not in self.replaceable:
                self.replaceable[target.option] = digest(target.real)

    def _take(self, locks: ExitStack) -> None:
        check_targets(self.targets.values(), self._job.inputs)
        for target in self.targets.values():
            locks.enter_context(holding(target))
        saved = self._job.saved
        if self.checkpoint and has_content(self.checkpoint.real):
            _check_checkpoint(self.checkpoint, saved)
        for target in self._outputs:
            if is_checkpoint(target.real):
                raise target.refusal(
                    f"is a checkpoint, which goes on with {resume_option(target)}; "
                    "to start afresh, choose another name, or delete it"
                )
        if saved is None:
            self.note_outputs()
            return
        for target in self._outputs:
            found = digest(target.real)
            if found is None or _may_replace(saved, target, found):
                self.replaceable[target.option] = found
            elif self._may_have_published(saved, target):
                target.in_doubt = True
            else:
                raise target.foreign()

    def _may_have_published(self, saved: Checkpoint, target: Target) -> bool:
        """Whether the run may have gone on from its checkpoint to write this file."""
        record = saved.record
        if not _has_its_old_name(saved, target) or (record["finished"] and record["replaceable"]):
            return False
        return bool(record["ended_by"]) or not all(path.exists() for path in saved.partial_files)


def resume_option(checkpoint: Target) -> str:
    return f"--resume {shlex.quote(str(checkpoint.path))}"


def _check_checkpoint(target: Target, resumed: Checkpoint | None) -> None:
    if resumed and resumed.path.resolve() == target.real:
        return
    afresh = "choose another name for the checkpoint, or delete that file"
    if not is_checkpoint(target.real):
        raise target.refusal(f"is no checkpoint, and would be lost: {afresh}")
    try:
        record = Checkpoint(target.real, verify=False).record
    except InputError as error:
        raise InputError(f"{error}. To start afresh, {afresh}") from None
    if not record["finished"]:
        raise target.refusal(
            f"holds an unfinished run, at t = {record['cursor']['t']:.9g}: go on with "
            f"{resume_option(target)}; to start afresh, {afresh}"
        )
    if resumed:
        raise target.foreign()


def _may_replace(saved: Checkpoint, target: Target, found: str) -> bool:
    record = saved.record
    if not _has_its_old_name(saved, target):
        return False
    if record["replaceable"] is None:  # format 1, where only the times tell what was there before
        return not record["finished"] and target.real.stat().st_mtime < saved.written
    return found == record["replaceable"].get(target.option)


def _has_its_old_name(saved: Checkpoint, target: Target) -> bool:
    before = saved.record["job"]["options"].get(target.option)
    return before is not None and Target(target.option, before).real == target.real
