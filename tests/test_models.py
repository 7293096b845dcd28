import numpy as np
import pytest
import torch

from gpu_optml import solve_ivp
from gpu_optml.control.leaps.advisor import Advisor
from gpu_optml.control.leaps.cycles import DAMPING_GAIN, MAX_RUNGS
from gpu_optml.control.settings import MODEL_NAMES, ControlSettings
from gpu_optml.control.step_advisor import ORDERS, TRENDS, StepAdvisor
from gpu_optml.control.study.shrink import Shrink
from gpu_optml.core import rules
from gpu_optml.core.cursor import Cursor
from gpu_optml.core.plan import Log
from gpu_optml.methods.tables import RKF45


def advisor(model="logistic", device="cpu", **settings):
    return Advisor(RKF45, ControlSettings(model=model, **settings), device, noise_floor=1e-10)


def limit(made, source, target):
    return float(made.advice()[source * MAX_RUNGS + target])


def trials(source, before, target, after, count=8, damped=0):
    return np.tile(np.array([source, before, target, after, damped], float), (count, 1))


class Probe:
    """Sensors whose state is the one number that a test sets."""

    def __init__(self, device="cpu"):
        self.torch_device, self.value = device, 0.0

    def components(self, count):
        return torch.full((count,), self.value, dtype=torch.float64, device=self.torch_device)


def teach(shrink, probe, passes, rounds=40):
    """Alternates two states. Returns the factor that the model puts on the step in each."""
    cursor, factors = Cursor(proposal=1.0), {}
    for i in range(rounds):
        probe.value = (1.0, -1.0)[i % 2]
        factors[probe.value] = shrink.plan(cursor, probe).advice
        cursor.error = 0.5 if passes(probe.value, i) else 2.0
        row = torch.ones(1, rules.LOG_COLUMNS, dtype=torch.float64, device=probe.torch_device)
        shrink.learn(cursor, Log(row, None))
    return factors


@pytest.mark.parametrize("model", [*MODEL_NAMES, torch.nn.Linear(MAX_RUNGS + 3, 1)], ids=str)
def test_training_moves_a_limit_towards_what_was_seen(model):
    for after, direction in ((0.05, 1), (0.99, -1)):
        made = advisor(model)
        untrained = limit(made, 10, 11)
        for _ in range(20):
            made.train(trials(10, 0.05, 11, after))
        assert direction * (limit(made, 10, 11) - untrained) > 0.03


def test_the_model_learns_what_damping_brings():
    made = advisor()
    assert float(made.advice()[DAMPING_GAIN]) == 1
    for _ in range(30):
        made.train(np.vstack([trials(10, 0.8, 10, 0.1, damped=1), trials(10, 0.5, 10, 0.5)]))
    assert float(made.advice()[DAMPING_GAIN]) == pytest.approx(8, rel=0.25)


def test_recent_mistakes_cost_more_trust_than_old_ones():
    right, wrong = trials(5, 0.5, 5, 0.5, count=5), trials(5, 0.5, 5, 2.0, count=5)
    forgiven, distrusted = advisor(threshold=0.5), advisor(threshold=0.5)
    forgiven.train(np.vstack([wrong, right]))
    distrusted.train(np.vstack([right, wrong]))
    assert float(forgiven.model.accuracy) == pytest.approx(40 / 55)
    assert forgiven.advice().all()
    assert not distrusted.advice().any()


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_shrink_shrinks_only_the_steps_that_it_expects_to_fail(model):
    settings = ControlSettings("shrink", model=model, shrink_factor=0.9, max_shrinks=3)
    factors = teach(Shrink(RKF45, settings), Probe(), lambda value, i: value > 0)
    assert (float(factors[1.0]), float(factors[-1.0])) == pytest.approx((1.0, 0.9**3))


def test_shrink_waits_for_both_classes_and_then_for_its_window():
    settings = ControlSettings("shrink")
    assert teach(Shrink(RKF45, settings), Probe(), lambda value, i: True)[-1.0] is None
    # Fitted after 11 samples, it is trusted once 7 of its 10 last predictions were right.
    for rounds, factor in ((18, 1.0), (20, 0.8**5)):
        factors = teach(Shrink(RKF45, settings), Probe(), lambda value, i: value > 0, rounds)
        assert float(factors[-1.0]) == pytest.approx(factor)


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_the_models_read_nothing_back_to_the_host(model, monkeypatch):
    """A tensor on the meta device has no values, so reading one raises."""
    advisors = [StepAdvisor(ControlSettings(model=model), q, 3, "meta") for q in (TRENDS, ORDERS)]
    advisors.append(advisor(model, device="meta"))
    shrink = Shrink(RKF45, ControlSettings("shrink", model=model))
    monkeypatch.setattr(torch, "from_dlpack", lambda tensor: tensor)  # meta has no memory to share
    # On a GPU these wait for the device, which meta does not show.
    for owner, name in (torch, "tensor"), (torch, "from_numpy"), (torch.linalg, "solve"):
        monkeypatch.delattr(owner, name)

    factors = teach(shrink, Probe("meta"), lambda value, i: value > 0, rounds=14)
    assert factors[1.0].is_meta and shrink.accuracy.is_meta
    for made in advisors:
        made.train(torch.ones(7, rules.SAMPLE_COLUMNS, dtype=torch.float64, device="meta"))
        assert made.advice().is_meta and made.model.accuracy.is_meta
        with pytest.raises(RuntimeError):
            bool(made.model.accuracy > 0)


def test_a_log_kept_on_the_host_trains_a_model_on_another_device():
    made = advisor(device="meta")
    made.train(trials(10, 0.5, 11, 0.7))
    assert made.advice().is_meta


@pytest.mark.parametrize("controller", ["learned", "shrink"])
def test_a_users_module_is_trained_even_in_inference_mode(controller):
    width = 4 if controller == "learned" else 26
    module, rates = torch.nn.Linear(width, 1), np.linspace(1, 2000, 30)
    torch.nn.init.zeros_(module.weight)
    threads, random = torch.get_num_threads(), torch.get_rng_state()
    with torch.inference_mode():
        result = solve_ivp(
            lambda t, y: -rates * y, (0, 1), np.ones(30), controller=controller, model=module
        )
    assert result.y[0, -1] == pytest.approx(np.exp(-1), rel=1e-3)
    assert module.weight.abs().sum() > 0
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), random)
