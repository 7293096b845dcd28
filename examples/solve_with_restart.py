"""A job that can be killed and started again at any time: it goes on from its checkpoint.

To start afresh, delete run.ckpt.
"""

from pathlib import Path

import gpu_optml

checkpoint = Path("run.ckpt")
run = {"problem": "allen-cahn", "grid": 64, "out": "run.nc", "snapshots": 10}
if checkpoint.exists():
    # With the run's options, so that a checkpoint of some other run is refused.
    result = gpu_optml.resume(checkpoint, **run)
else:
    result = gpu_optml.solve(**run, checkpoint=checkpoint, checkpoint_every=60)

with result.to_xarray() as data:
    mean = data.u.mean(["x", "y"])
    print(mean.to_series())
    assert abs(mean[-1] - 0.998540785478) < 1e-7
