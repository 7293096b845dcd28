"""A ball bounces: a terminal event ends each flight, and the next starts where it ended."""

import math

from gpu_optml import solve_ivp

GRAVITY, RESTITUTION = 9.81, 0.8


def flight(t, state):
    _, velocity = state
    return [velocity, -GRAVITY]


def ground(t, state):
    return state[0]


ground.terminal, ground.direction = True, -1

t, state = 0.0, [1.0, 0.0]
for bounce in range(1, 6):
    result = solve_ivp(flight, (t, math.inf), state, events=ground)
    t, speed = result.t_events[0][0], -result.y_events[0][0, 1]
    print(f"bounce {bounce} at t = {t:.4f} s, at {speed:.4f} m/s")
    state = [0.0, RESTITUTION * speed]

assert math.isclose(speed, math.sqrt(2 * GRAVITY) * RESTITUTION**4)
