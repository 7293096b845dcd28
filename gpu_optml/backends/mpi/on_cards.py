"""The MPI engine on GPUs: each card runs the rules, so the advice and samples stay there."""

from ...core.plan import Log, Plan
from ..cuda.engine import CudaEngine
from .engine import SlabEngine


class CudaSlabEngine(SlabEngine):
    """The host only passes each attempt's measures between the ranks."""

    _local: CudaEngine

    def _load_agreed(self, plan: Plan) -> None:
        self.use(plan.method)
        with self._counting_setup():
            self._local.load(plan)

    def run(self) -> None:
        self._local.run_slab(self._of_all)

    def log(self) -> Log:
        return self._local.log()
