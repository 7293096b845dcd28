"""What a floating-point type can resolve."""

_COARSE_EPSILON = 1e-10  # lies between single and double precision


def is_single(epsilon: float) -> bool:
    return epsilon > _COARSE_EPSILON


def smallest_rtol(epsilon: float) -> float:
    """Some units in the state's last place. Less would be lost in its rounding."""
    return 1e-6 if is_single(epsilon) else 1e-15
