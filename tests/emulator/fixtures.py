import importlib

import pytest

from . import emulated_cupy


def real_cupy():
    """CuPy with a card behind it; without them, the test is skipped."""
    module = pytest.importorskip("cupy")
    if not module.is_available():
        pytest.skip("CuPy finds no GPU")
    return module


@pytest.fixture(params=["emulator", pytest.param("card", marks=pytest.mark.gpu)])
def cupy(request):
    if request.param == "card":
        yield real_cupy()
    else:
        with emulated_cupy():
            yield importlib.import_module("cupy")


@pytest.fixture
def card():
    with emulated_cupy() as emulated:
        yield emulated
