"""The ways to take a step. Each follows `core.system.Method`."""

from ..core.system import Method
from .chebyshev import RKC3
from .exponential import EXPONENTIAL
from .tables import PAIRS

#: Those that take any right-hand side.
METHODS: dict[str, Method] = {**PAIRS, RKC3.name: RKC3}
BY_NAME: dict[str, Method] = {**METHODS, EXPONENTIAL.name: EXPONENTIAL}
