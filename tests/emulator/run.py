"""`python -m gpu_optml`, with the emulator in place of CuPy and a card.

To run another module, begin the arguments with `-m MODULE`.
"""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    tests = Path(__file__).resolve().parents[1]
    sys.path[:1] = [str(tests), str(tests.parent)]
    from emulator import emulated_cupy

    module = "gpu_optml"
    if sys.argv[1:2] == ["-m"]:
        _, _, module, *sys.argv[1:] = sys.argv
    with emulated_cupy():
        runpy.run_module(module, run_name="__main__", alter_sys=True)
