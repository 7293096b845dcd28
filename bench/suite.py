"""Problems on which controllers are compared, as plain NumPy right-hand sides."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Case:
    fun: Callable[[float, np.ndarray], np.ndarray]
    y0: np.ndarray
    t_end: float


def laplacian(u: np.ndarray, axes: tuple[int, ...] = (-1, -2)) -> np.ndarray:
    """On the periodic unit square or cube."""
    return sum((np.roll(u, 1, a) + np.roll(u, -1, a) - 2 * u) * u.shape[a] ** 2 for a in axes)


def x_derivative(u: np.ndarray) -> np.ndarray:
    return (np.roll(u, -1, -1) - np.roll(u, 1, -1)) * (u.shape[-1] / 2)


def between(low: float, u: np.ndarray, high: float) -> np.ndarray:
    """The second derivative at the inner points of [0, 1], given the values at its ends."""
    return np.diff(np.concatenate(([low], u, [high])), 2) * (len(u) + 1) ** 2


def controller_suite() -> dict[str, Case]:
    """Four diffusive problems, then two on which leaps can do little."""
    x, y = np.meshgrid(np.arange(64) / 64, np.arange(64) / 64)
    bump = np.exp(np.sin(2 * np.pi * x) + np.cos(2 * np.pi * y))

    def brusselator(t: float, state: np.ndarray) -> np.ndarray:
        u, v = state
        made = u * u * v
        return np.stack([1 + made - 4.4 * u, 3.4 * u - made]) + 0.1 * laplacian(state)

    return {
        "coarsening": Case(
            lambda t, u: 0.01 * laplacian(u) + 10 * (u - u * u * u),
            0.1 * np.random.default_rng(0).standard_normal((64, 64)),
            10.0,
        ),
        "brusselator": Case(
            brusselator, np.stack([22 * y * (1 - y) ** 1.5, 27 * x * (1 - x) ** 1.5]), 3.0
        ),
        "driven heat": Case(lambda t, u: between(np.sin(20 * t), u, 0.0), np.zeros(100), 0.3),
        "advection-diffusion": Case(
            lambda t, u: 0.05 * laplacian(u) - 2 * x_derivative(u), bump, 3.0
        ),
        "advection": Case(lambda t, u: -x_derivative(u), bump, 5.0),
        "van der Pol": Case(
            lambda t, s: np.array([s[1], 100 * (1 - s[0] ** 2) * s[1] - s[0]]),
            np.array([2.0, 0.0]),
            100.0,
        ),
    }


def chebyshev_problems() -> dict[str, Case]:
    """On which `solve_ivp` is compared with RKC."""
    i = np.arange(64)
    x, y = np.meshgrid(i / 63, i / 63)

    def start(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 0.4 + 0.1 * (x + y) + 0.1 * np.sin(10 * x) * np.sin(20 * y)

    outward = start(y, x) / 63  # the study's gradient, over one cell

    def study(t: float, u: np.ndarray) -> np.ndarray:
        padded = np.pad(u, 1, "edge")
        padded[1:-1, [0, -1]] += outward[:, [0, -1]] * [-1, 1]
        padded[[0, -1], 1:-1] += outward[[0, -1], :] * [[-1], [1]]
        around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        return (around - 4 * u) * 63**2 + 10 * (u - u * u * u)

    def cahn_hilliard(t: float, c: np.ndarray) -> np.ndarray:
        potential = 10 * (c - 0.3) * (0.7 - c) * (1 - 2 * c) - 2 * laplacian(c) / 64**2
        return 5 * laplacian(potential) / 64**2

    def conduction(t: float, u: np.ndarray) -> np.ndarray:
        flux = (0.1 + ((u[1:] + u[:-1]) / 2) ** 2) * np.diff(u)
        return np.diff(flux, prepend=0, append=0) * len(u) ** 2

    p, q = np.meshgrid(i + 0.5, i + 0.5)
    ripple = np.cos(0.105 * p) * np.cos(0.11 * q) + (np.cos(0.13 * p) * np.cos(0.087 * q)) ** 2
    ripple += np.cos(0.025 * p - 0.15 * q) * np.cos(0.07 * p - 0.02 * q)
    line = (np.arange(400) + 0.5) / 400
    return {
        "the study's": Case(study, start(x, y), 0.3),
        "Cahn-Hilliard": Case(cahn_hilliard, 0.5 + 0.01 * ripple, 100.0),
        "long brusselator": replace(controller_suite()["brusselator"], t_end=11.5),
        "nonlinear diffusion": Case(conduction, np.exp(-100 * (line - 0.5) ** 2), 0.2),
    }


def not_diffusive() -> dict[str, Case]:
    """Problems on which Chebyshev steps cannot win, so that `auto` must take the right pair."""
    line = np.arange(128) / 128
    bump = np.exp(np.sin(2 * np.pi * line))
    sharp = np.exp(-400 * (line - 0.5) ** 2)

    def second(u: np.ndarray) -> np.ndarray:
        return laplacian(u, (-1,))

    def kepler(t: float, s: np.ndarray) -> np.ndarray:
        return np.concatenate([s[2:], -s[:2] / np.hypot(s[0], s[1]) ** 3])

    def ginzburg_landau(t: float, a: np.ndarray) -> np.ndarray:
        return a + (0.01 + 0.015j) * second(a) - (1 - 0.5j) * abs(a) ** 2 * a

    return {
        "advection": controller_suite()["advection"],
        "sharp advection": Case(lambda t, u: -x_derivative(u), sharp, 3.0),
        "waves": Case(lambda t, s: np.stack([s[1], second(s[0])]), np.stack([bump, 0 * bump]), 3.0),
        "Schrödinger": Case(lambda t, u: 0.01j * second(u), bump + 0j, 3.0),
        "complex diffusion": Case(lambda t, u: (0.02 + 0.02j) * second(u), bump + 0j, 2.0),
        "Ginzburg-Landau": Case(ginzburg_landau, bump / 3 + 0.1j * sharp, 5.0),
        "Kepler": Case(kepler, np.array([0.5, 0, 0, 3**0.5]), 20.0),
        "limit cycle": Case(
            lambda t, s: np.array([s[1], (1 - s[0] ** 2) * s[1] - s[0]]), np.array([2.0, 0]), 20.0
        ),
        "predation": Case(
            lambda t, s: np.array([s[0] * (1.5 - s[1]), s[1] * (s[0] - 3)]), np.ones(2), 30.0
        ),
    }


def held_out() -> dict[str, Case]:
    """Smooth diffusive problems that played no part in choosing the controller's constants."""
    line = np.arange(1, 201) / 201
    x, y = np.meshgrid(np.arange(72) / 72, np.arange(72) / 72)
    cube = np.sin(2 * np.pi * np.arange(20) / 20)
    wave = np.cos(2 * np.pi * x) * np.sin(4 * np.pi * y)

    def predation(t: float, state: np.ndarray) -> np.ndarray:
        prey, hunters = state
        eaten = prey * hunters / (0.4 + prey)
        reaction = np.stack([prey * (1 - prey) - eaten, 2 * eaten - 0.6 * hunters])
        return reaction + np.array([0.05, 0.02])[:, None, None] * laplacian(state)

    return {
        "Fisher front": Case(
            lambda t, u: 0.1 * between(1.0, u, 0.0) + 5 * u * (1 - u), (1 - line) ** 6, 1.0
        ),
        "nonlinear conduction": Case(lambda t, u: laplacian(u + u**3 / 3), 1 + 0.4 * wave, 0.1),
        "predator and prey": Case(
            predation, np.stack([0.4 + 0.2 * wave, 0.3 + 0.1 * np.sin(2 * np.pi * x)]), 8.0
        ),
        "heated cube": Case(
            lambda t, u: laplacian(u, (0, 1, 2)) - u + np.cos(t) * cube[:, None] * cube,
            np.exp(cube[:, None, None] + 0.5 * cube[:, None] + 0 * cube),
            3.0,
        ),
    }
