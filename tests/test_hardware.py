"""Chunks, cards that cannot be used, memory that runs out, and idle threads."""

import os
import sys
from dataclasses import replace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lcl_torch.errors import UserError
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.process import BRIEF_SPIN, spin_briefly
from tests.conftest import command
from tests.simulated_gpu import SimulatedGpu

# In the words of PyTorch, CUDA and NCCL.
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver"
MISMATCH = "Unexpected error from cudaGetDeviceCount(). Error 803: system has unsupported display driver"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be"
FULL = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    torch.distributed.DistBackendError("NCCL error: unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'"),
]


@given(st.integers(0, 2**36), st.integers(0, 2**34), st.none() | st.integers(1, 500))
def test_a_chunk_is_the_largest_that_fits(budget, item_bytes, most):
    size = Hardware(torch.device("cpu"), chunk_bytes=budget).chunk_size(item_bytes, most)
    assert 1 <= size <= (most or size)
    assert size == 1 or size * item_bytes <= budget
    assert size == most or (size + 1) * max(1, item_bytes) > budget


@pytest.mark.simulated_gpu
def test_chunks_follow_the_free_memory_in_coarse_steps():
    def budget(taken):
        with SimulatedGpu(memory=1000):
            _held = torch.empty(taken, dtype=torch.uint8, device="cuda")
            return Engine.start().hardware.chunk_bytes

    assert [budget(taken) for taken in (0, 100, 600, 900)] == [256, 256, 128, 32]


@pytest.mark.parametrize("accelerator", ["auto", "gpu"])
@pytest.mark.parametrize("words", [OLD_DRIVER, MISMATCH])
def test_a_driver_that_does_not_fit_is_refused(accelerator, words, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", mock.Mock(side_effect=RuntimeError(words)))
    with pytest.raises(UserError, match=rf"NVIDIA driver \({words[:20]}.*trainer.accelerator=cpu.$"):
        Engine.start(accelerator)
    assert not Engine.start("cpu").hardware.on_gpu


@pytest.mark.simulated_gpu
def test_a_card_without_kernels_is_refused(simulated_gpu, monkeypatch):
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=RuntimeError(NO_KERNEL)))
    with pytest.raises(UserError, match=r"cannot use the GPU Simulated GPU \(CUDA error: no kernel image.*cpu.$"):
        Engine.start()


@pytest.mark.parametrize("words", ["Found no NVIDIA driver on your system.", "No CUDA GPUs are available"])
def test_a_machine_without_a_card_uses_its_cpu(words, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", mock.Mock(side_effect=RuntimeError(words)))
    assert not Engine.start().hardware.on_gpu and not capsys.readouterr().err


@pytest.mark.parametrize("driver", ["nvidia-smi", None])
def test_a_build_without_cuda_says_that_it_leaves_a_card_idle(driver, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr("shutil.which", lambda _: driver)
    assert not Engine.start().hardware.on_gpu
    assert ("the GPU is not used" in capsys.readouterr().err) == bool(driver)


@pytest.mark.parametrize("error", FULL)
def test_full_memory_in_a_collective_is_no_lost_rank(error, engine, monkeypatch):
    for name in ("all_reduce", "all_gather_object"):
        monkeypatch.setattr(torch.distributed, name, mock.Mock(side_effect=error))
    pair = replace(engine, world_size=2)
    for collective in (pair.all_reduce, pair.gather):
        with pytest.raises(UserError, match="The GPU is out of memory"):
            collective({"x": torch.ones(1)})


def test_a_rank_that_runs_out_of_memory_alone_says_so(engine, capsys):
    with pytest.raises(UserError, match="The machine is out of memory"), replace(engine, rank=1).running():
        torch.empty(2**60, dtype=torch.uint8)
    assert capsys.readouterr().err.startswith("Rank 1: The machine is out of memory")


def test_other_errors_keep_their_traceback(engine):
    with pytest.raises(RuntimeError, match="size of tensor"), engine.running():
        engine.together(lambda: torch.ones(2) + torch.ones(3))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have another OpenMP")
def test_a_command_tells_openmp_to_spin_briefly_before_torch_loads(tmp_path, monkeypatch):
    for name in (*BRIEF_SPIN, "KMP_BLOCKTIME"):
        monkeypatch.delenv(name, raising=False)
    done = command("train", "data=demo", f"out={tmp_path}", "backbone.size=1", env={"OMP_DISPLAY_ENV": "verbose"})
    assert "GOMP_SPINCOUNT = '1000'" in done.stderr


@pytest.mark.parametrize("chosen", [{"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "5"}, {"KMP_BLOCKTIME": "5"}])
def test_a_users_own_way_of_waiting_stays(chosen):
    with mock.patch.dict(os.environ, chosen, clear=True):
        spin_briefly()
        assert dict(os.environ) == chosen
