"""`python -m gpu_optml`, with the emulator in place of CuPy and a card."""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    tests = Path(__file__).resolve().parents[1]
    sys.path[:1] = [str(tests), str(tests.parent)]
    from emulator import emulated_cupy

    with emulated_cupy():
        runpy.run_module("gpu_optml", run_name="__main__", alter_sys=True)
