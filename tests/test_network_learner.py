"""The schedule, the clipping and the saved state of `NetworkLearner`."""

import io

import pytest
import torch

from lcl_torch.learners.network import MAX_GRADIENT_NORM, NetworkLearner


def learner_of(steps):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 1))
    x = torch.randn(16, 4)
    return NetworkLearner(
        network, lambda _: {"loss": (network(x) - 100).square().mean()}, steps, 0.1, 0.1, [network[0].weight]
    )


def test_the_rate_warms_up_and_decays_and_gradients_are_clipped():
    learner, rates = learner_of(100), []
    for _ in range(100):
        rates.append(learner.own_optimizers[0].param_groups[0]["lr"])
        learner.learn(None)
        if len(rates) == 1:
            norm = torch.nn.utils.get_total_norm([weight.grad for weight in learner.weights])
            assert norm.item() == pytest.approx(MAX_GRADIENT_NORM, rel=1e-4)
    assert [rates[step] for step in (0, 5, 50, 99)] == pytest.approx([0.02, 0.0994, 0.05, 0], abs=1e-4)


@pytest.mark.parametrize(("steps", "stop"), [(1, 0), (60, 2), (60, 30)])
def test_a_restored_learner_ends_with_the_same_weights(steps, stop):
    whole, resumed, file = learner_of(steps), learner_of(steps), io.BytesIO()
    for step in range(steps):
        if step == stop:
            torch.save(whole.snapshot(), file)
        whole.learn(None)
    resumed.restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for _ in range(stop, steps):
        resumed.learn(None)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert not torch.equal(whole.weights[0], learner_of(steps).weights[0])
