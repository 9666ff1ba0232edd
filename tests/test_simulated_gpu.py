"""The simulated GPU refuses what CUDA refuses, and finds faults that a CPU hides."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import lcl_torch
from lcl_torch.features import backbone
from lcl_torch.ops.tokens import quantize
from lcl_torch.runtime.hardware import Hardware
from tests.simulated_gpu import DeviceError, SimulatedGpu

pytestmark = pytest.mark.simulated_gpu

FAULTS = {
    "a tensor made on the host": lambda x: quantize(x * torch.ones(x.shape[-1])),
    "NumPy on a device tensor": lambda x: quantize(x / float(np.abs(x.float().numpy()).max())),
    "a device index into a host table": lambda x: quantize(x * torch.ones(2)[(x > 0).long()].to(x.device)),
}
REFUSED = {
    "sum": lambda card, host: card + host,
    "of a view": lambda card, host: card[1:].T @ host[1:],
    "of a gradient": lambda card, host: torch.autograd.grad(card.requires_grad_().sum(), card)[0] + host,
    "cat": lambda card, host: torch.cat([card, host]),
    "into a host number": lambda card, host: host.sum().add_(card.sum()),
    "host values by an index": lambda card, host: card.__setitem__(card > 0, host.flatten()),
    "array": lambda card, host: np.asarray(card),
    "host generator": lambda card, host: torch.rand(2, device="cuda", generator=torch.Generator()),
    "card generator": lambda card, host: torch.rand(2, generator=torch.Generator("cuda")),
    "whole-number product": lambda card, host: card.long() @ card.long(),
    "pinning": lambda card, host: card.pin_memory(),
    "host layer": lambda card, host: torch.nn.Linear(2, 2)(card),
    "in a thread": lambda card, host: ThreadPoolExecutor(1).submit(torch.add, card, host).result(),
}


def predict(run, **trainer):
    return lcl_torch.load(run, **trainer).predict(np.full((60, 80, 3), 99, np.uint8), min_score=0)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_passes_on_the_cpu_and_is_caught(fault, tiny_run, monkeypatch):
    monkeypatch.setattr(backbone, "quantize", FAULTS[fault])
    assert len(predict(tiny_run, accelerator="cpu")) == 1
    with SimulatedGpu(), pytest.raises(DeviceError):
        predict(tiny_run)


def test_a_recursion_in_a_gpu_branch_is_caught(tiny_run, monkeypatch):
    def widths(own):
        """By `compute`, which on a GPU asks for the size of a pass, which follows from the widths."""
        record = own.compute([np.zeros((64, 64, 3), np.uint8)])[0]
        return {layer: record[layer].shape[-1] for layer in backbone.LAYERS}

    monkeypatch.setattr(backbone.Backbone, "widths", property(widths))
    assert backbone.Backbone(backbone.BackboneSettings("test_vit", 64, "random"), Hardware(torch.device("cpu"))).widths
    with SimulatedGpu(), pytest.raises(RecursionError):
        _ = backbone.Backbone(
            backbone.BackboneSettings("test_vit", 64, "random"), Hardware(torch.device("cuda"))
        ).widths


@pytest.mark.parametrize("name", REFUSED)
def test_what_cuda_refuses_is_refused(name, simulated_gpu):
    with pytest.raises(DeviceError):
        REFUSED[name](torch.ones(2, 2, device="cuda"), torch.ones(2, 2))


def test_what_cuda_allows_is_allowed(simulated_gpu):
    host, file = torch.ones(2, 2), io.BytesIO()
    card = host.cuda()
    card[0] = host[0] * 3
    torch.save(card, file)
    file.seek(0)
    results = [card * host.sum(), card[torch.tensor([0])], torch.nn.Linear(2, 2).cuda()(card), torch.load(file)]
    assert all(result.is_cuda for result in results)
    assert host.is_cpu and host.sum() == 4 and card.cpu().numpy().sum() == 8


def test_a_step_of_an_optimizer_does_not_wait(simulated_gpu):
    weight = torch.ones(3, device="cuda", requires_grad=True)
    weight.sum().backward()
    torch.nn.utils.clip_grad_norm_(weight, 1.0)
    torch.optim.AdamW([weight], fused=True).step()
    assert not simulated_gpu.waits and weight.max() < 1


def test_launches_waits_and_memory_are_counted():
    with SimulatedGpu(memory=1000) as gpu:
        card = Hardware(torch.device("cuda")).put(np.ones(100, np.float32))
        doubled = card.view(10, 10).T * 2
        assert (gpu.launches, gpu.waits.total(), gpu.used_bytes) == (2, 0, 800)
        with pytest.raises(torch.OutOfMemoryError):
            doubled.clone()
        del doubled
        card[0].item(), card.cpu(), card[card > 1], torch.ones(1).cuda()
        assert (gpu.waits.total(), gpu.used_bytes, gpu.peak_bytes) == (4, 400, 800)
    assert torch.ones(1).is_cpu and torch.cuda.synchronize != gpu.wait
