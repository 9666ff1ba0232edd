"""A CUDA device for machines that have none.

    with SimulatedGpu() as gpu:  # or the fixture `simulated_gpu`
        lcl_torch.train(...)
    print(gpu.launches, gpu.waits, gpu.peak_bytes)

PyTorch reports one card, so the package takes its GPU branches unchanged. The numbers are computed on the CPU. A mark
on a tensor's storage says that it lies "on the device", and calls that CUDA would refuse raise `DeviceError`.
It knows nothing of a real card's kernels, speed, streams or NCCL, nor of memory that a call uses inside itself.
"""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import torch._dynamo  # it lists the functions of `torch.cuda` as it loads, and must not find the stand-ins
from torch import Tensor
from torch.overrides import TorchFunctionMode

import lcl_torch

CARD = torch.device("cuda", 0)
PACKAGE = str(Path(lcl_torch.__file__).parent)
Generator = torch.Generator


def words(text):
    return frozenset(text.split())


# Calls that take a device or tensors of two devices, but compute nothing.
NO_WORK = words("device _parse_to _has_compatible_shallow_copy_type __set__ set_ is_same_size result_type")
SHAPED_LIKE = words("view_as expand_as reshape_as")
# Calls that give the host values, or whose result's shape depends on values.
WAITING = words("""item tolist __bool__ __int__ __float__ __index__ __contains__ __format__ __repr__ equal allclose
    nonzero argwhere masked_select unique unique_consecutive bincount nms""")
PRODUCTS = words("matmul __matmul__ mm bmm mv dot addmm addmm_ baddbmm einsum linear conv2d")
# Elsewhere, a host tensor of no dimensions counts as a plain number.
NO_HOST_SCALARS = words("stack cat index_select gather")
# CUDA's autocast runs these in float32, and the CPU's does not.
AUTOCAST_TO_FLOAT = words("""softmax log_softmax layer_norm group_norm sum cumsum prod norm normalize exp expm1 log
    log1p pow __pow__ rsqrt reciprocal softplus logsumexp binary_cross_entropy_with_logits interpolate""")


class DeviceError(Exception):
    """What CUDA refuses. It is no RuntimeError, so that the code under test does not handle it by chance."""


def on_device(tensor):
    return hasattr(tensor.untyped_storage(), "allocation")


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple) and value and not isinstance(value[0], float | str):
            yield from tensors_in(value)


def names_the_card(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class Allocation:
    """Hangs on a storage, and counts its bytes for as long as that lives."""

    def __init__(self, gpu, size):
        self.gpu, self.size = gpu, 0
        if gpu.used_bytes + size > gpu.memory:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self.size = size
        gpu.used_bytes += size
        gpu.peak_bytes = max(gpu.peak_bytes, gpu.used_bytes)

    def __del__(self):
        self.gpu.used_bytes -= self.size


class PlacedGenerator(Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_card = names_the_card(device)
        return generator

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return CARD if self.on_card else torch.device("cpu")


class SimulatedGpu:
    """`launches` counts calls that compute on the card; a real one may need several kernels for each.

    `waits` counts, for each line of the package, the calls at which the host waits for the card.
    """

    def __init__(self, memory=8 * 2**30, bf16=True):
        self.memory, self.bf16 = memory, bf16
        self.launches, self.waits = 0, Counter()
        self.used_bytes = self.peak_bytes = 0

    def __enter__(self):
        with ExitStack() as stack:
            for target, stand_in in self._stand_ins().items():
                stack.enter_context(mock.patch(target, stand_in))
            torch.serialization.register_package(0, self._location_of, self._restore_to)
            stack.enter_context(Placement(self))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def hold(self, storage):
        if not hasattr(storage, "allocation"):
            storage.allocation = Allocation(self, storage.nbytes())
        return storage

    def wait(self, *_):
        frame = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith(PACKAGE):
            frame = frame.f_back
        place = f"{Path(frame.f_code.co_filename).relative_to(PACKAGE)}:{frame.f_lineno}" if frame else "elsewhere"
        self.waits[place] += 1

    def _location_of(self, storage):
        return str(CARD) if hasattr(storage, "allocation") else None

    def _restore_to(self, storage, location):
        return self.hold(storage) if location.startswith("cuda") else None

    def _stand_ins(self):
        """What would ask the driver. All of it belongs to PyTorch or Python, and none to the package."""
        submit, start_autocast = ThreadPoolExecutor.submit, torch.autocast.__init__
        group = torch._C._group_tensors_by_device_and_dtype

        def submit_placed(pool, work, /, *args, **kwargs):  # a mode holds for one thread only
            def placed():
                with Placement(self):
                    return work(*args, **kwargs)

            return submit(pool, placed)

        def group_placed(*args):  # for optimizers, which would else be told that their weights lie on the host
            groups = group(*args).items()
            return {(lists[0][0].device, dtype): (lists, at) for (_, dtype), (lists, at) in groups}

        def nothing(*_, **__):
            pass

        card = SimpleNamespace(name="Simulated GPU", total_memory=self.memory, major=8 if self.bf16 else 7, minor=5)
        cuda = {
            **dict.fromkeys(["init", "set_device", "empty_cache", "reset_peak_memory_stats"], nothing),
            "is_available": lambda: True,
            "is_current_stream_capturing": lambda: False,
            "is_bf16_supported": lambda including_emulation=True: self.bf16 or including_emulation,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "device": nullcontext,
            "get_device_properties": lambda *_: card,
            "get_rng_state": lambda *_: torch.get_rng_state(),
            "set_rng_state": nothing,
            "mem_get_info": lambda *_: (self.memory - self.used_bytes, self.memory),
            "memory_reserved": lambda *_: self.used_bytes,
            "memory_allocated": lambda *_: self.used_bytes,
            "max_memory_allocated": lambda *_: self.peak_bytes,
            "synchronize": self.wait,
        }
        return {
            **{f"torch.cuda.{name}": stand_in for name, stand_in in cuda.items()},
            "torch.accelerator.current_stream": lambda *_: SimpleNamespace(is_capturing=lambda: False),
            "torch._C._cuda_clearCublasWorkspaces": nothing,
            "torch._C._group_tensors_by_device_and_dtype": group_placed,
            "torch.compile": lambda *_, **__: mock.Mock(side_effect=DeviceError("compiling needs a C compiler")),
            "torch.Generator": PlacedGenerator,
            "torch.autocast.__init__": lambda own, device_type, *a, **k: start_autocast(own, "cpu", *a, **k),
            "torch.serialization._package_registry": list(torch.serialization._package_registry),
            "concurrent.futures.ThreadPoolExecutor.submit": submit_placed,
        }


class Placement(TorchFunctionMode):
    """Follows where each tensor lies, through every call of PyTorch in one thread."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in NO_WORK or str(kwargs.get("device")) == "meta":
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name == "pin_memory" or kwargs.pop("pin_memory", False):
            return self._pinned(args[0] if name == "pin_memory" else func(*args, **kwargs))
        given = list(tensors_in(args[:1] if name in SHAPED_LIKE else (*args, *kwargs.values())))
        placed = [on_device(tensor) for tensor in given]
        to_card = any(placed)
        if kwargs.get("device") is not None:
            to_card, kwargs["device"] = names_the_card(kwargs["device"]), "cpu"
        elif name == "tensor" and not isinstance(args[0], Tensor):
            to_card = False
        if kwargs.get("generator") is not None and getattr(kwargs["generator"], "on_card", False) != to_card:
            raise DeviceError(f"{name}: the generator is not on the device of the result")
        if name in ("tensor", "as_tensor", "asarray", "new_tensor"):
            made = func(*args, **kwargs)
            if isinstance(args[0], Tensor) and name != "new_tensor" and placed[0] == to_card:
                return self._placed(made, to_card)
            return self._copied(made, to_card, waits=to_card or any(placed))
        if not any(placed):
            return self._placed(func(*args, **kwargs), to_card)
        if name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise DeviceError("can't convert a cuda:0 tensor to numpy: use Tensor.cpu() first")
            return self._copied(args[0].detach(), False, waits=True).numpy()
        if name in ("__getitem__", "__setitem__", "index_put", "index_put_", "copy_"):
            self._check_access(name, *args[:3], **kwargs)
            to_card = placed[0]
        else:
            self._check_call(name, args, kwargs, given, placed)
        if name in AUTOCAST_TO_FLOAT and torch.is_autocast_enabled("cpu") and given[0].dtype == torch.bfloat16:
            args = [value.float() if value is given[0] else value for value in args]
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        return self._placed(func(*args, **kwargs), to_card, in_place)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cuda", "is_cpu", "grad") and on_device(tensor):
            if name == "grad":
                return self._placed(getter(tensor), True)
            return {"device": CARD, "is_cuda": True, "is_cpu": False}[name]
        return getter(tensor)

    def _check_call(self, name, args, kwargs, given, placed):
        on_host = [tensor for tensor, there in zip(given, placed, strict=True) if not there]
        writes_to_host = not placed[0] and name.endswith("_") and not name.endswith("__")
        if any(tensor.ndim or name in NO_HOST_SCALARS for tensor in on_host) or writes_to_host:
            raise DeviceError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
        if name in PRODUCTS and not given[0].is_floating_point():
            raise DeviceError(f"{name} is not implemented on CUDA for {given[0].dtype}")
        counted_repeats = name == "repeat_interleave" and "output_size" not in kwargs and len(given) > 1
        if name in WAITING or counted_repeats or (name == "where" and len(args) == 1):
            self.gpu.wait()

    def _check_access(self, name, tensor, index, value=None, non_blocking=False, **_):
        if name == "copy_":
            if on_device(tensor) != on_device(index) and not (non_blocking or value):
                self.gpu.wait()
            return
        parts = index if isinstance(index, tuple) else (index,)
        indices = [part for part in tensors_in(parts) if part.ndim]
        listed = any(isinstance(part, list) or hasattr(part, "flat") for part in parts)  # sent to the card first
        if not on_device(tensor) and any(map(on_device, indices)):
            raise DeviceError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        crosses = isinstance(value, Tensor) and on_device(value) != on_device(tensor)
        if crosses and (indices or listed) and value.ndim:  # only plain slices are copied between devices
            raise DeviceError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
        numbers = any(on_device(part) for part in tensors_in(parts) if not part.ndim)
        if crosses or listed or numbers or any(part.dtype == torch.bool or not on_device(part) for part in indices):
            self.gpu.wait()

    def _move(self, name, tensor, *args, **kwargs):
        options = {key: kwargs.pop(key) for key in ("copy", "memory_format") if key in kwargs}
        if name in ("cpu", "cuda"):
            device, dtype, non_blocking = name, None, kwargs.get("non_blocking", False)
        elif args and isinstance(args[0], Tensor):
            device, dtype, non_blocking = CARD if on_device(args[0]) else "cpu", args[0].dtype, False
        else:
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args[:3], **kwargs)
            options |= {"memory_format": args[3]} if len(args) > 3 and not isinstance(args[3], bool) else {}
        to_card = on_device(tensor) if device is None else names_the_card(device)
        converted = tensor.to(dtype or tensor.dtype, **options)
        if to_card == on_device(tensor):
            return self._placed(converted, to_card)
        if non_blocking and not to_card:
            raise DeviceError("a copy to the host that is not waited for may be read before it has arrived")
        return self._copied(converted, to_card, not (non_blocking and hasattr(tensor.untyped_storage(), "pinned")))

    def _pinned(self, tensor):
        if on_device(tensor):
            raise DeviceError("only host tensors can be pinned")
        if not hasattr(tensor.untyped_storage(), "pinned"):
            tensor = tensor.clone()
            tensor.untyped_storage().pinned = True
        return tensor

    def _copied(self, tensor, to_card, waits):
        if waits:
            self.gpu.wait()
        return self._placed(tensor.clone(), to_card)

    def _placed(self, result, to_card, in_place=False):
        if to_card:
            new = [tensor for tensor in tensors_in([result]) if not on_device(tensor)]
            for tensor in new:
                self.gpu.hold(tensor.untyped_storage())
            self.gpu.launches += bool(new or in_place)
        return result
