"""Ten thousand pendulums as one torch tensor, which stays on the GPU if there is one."""

import torch

from gpu_optml import solve_ivp

device = "cuda" if torch.cuda.is_available() else "cpu"
angles = torch.linspace(0.1, 3.0, 10_000, dtype=torch.float64, device=device)
start = torch.stack([angles, torch.zeros_like(angles)])


def swing(t, state):
    return torch.stack([state[1], -torch.sin(state[0])])


def energy(state):
    return state[1] ** 2 / 2 - torch.cos(state[0])


result = solve_ivp(swing, (0, 10), start, t_eval=[10], rtol=1e-8, atol=1e-8)
drift = (energy(result.y[..., -1]) - energy(start)).abs().max()
print(f"{result.n_accepted} steps on {result.y.device}; the energy drifted by {drift:.1e}")

assert drift < 1e-6
