"""The ways to take a step. Each follows `core.system.Method`."""

from ..core.system import Method
from .chebyshev import RKC3
from .tables import PAIRS

METHODS: dict[str, Method] = {**PAIRS, RKC3.name: RKC3}
