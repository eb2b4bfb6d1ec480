"""A cuda:0 that computes on the CPU, as a pytest plug-in: `pytest -p tests.pretend_gpu -m cuda`.

Values are real, autocast follows CUDA's rules, and mixed devices are refused. It says nothing of
CUDA graphs, NCCL, pinned memory or real kernels. It needs Linux, `cc` and a CUDA build of torch.
"""

import ctypes
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path

# The stub's symbols win only if it is loaded before torch's libraries.
with tempfile.NamedTemporaryFile(suffix=".so") as library:
    flags = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library.name
    subprocess.run(["cc", *flags, Path(__file__).with_suffix(".c")], check=True)
    DRIVER = ctypes.CDLL(library.name, ctypes.RTLD_GLOBAL)

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten, GPU = torch.ops.aten, torch.device("cuda", 0)
COPIES = {aten.copy_.default, aten._to_copy.default}
INDEXING = {  # their indices may be on the CPU
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
}
ANSWERS = {  # of the functions in torch.cuda
    "is_available": True,
    "current_device": 0,
    "device_count": 1,
    "is_bf16_supported": True,
    "get_device_capability": (9, 0),
    "get_device_name": "pretend",
    "get_arch_list": [],
    "is_current_stream_capturing": False,
    **dict.fromkeys(["_lazy_init", "set_device", "synchronize", "empty_cache"]),
}


class OnGpu(torch.Tensor):
    """Says that it is on cuda:0, and keeps its values in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=GPU
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})

    def __tensor_flatten__(self):
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnGpu(inner["host"])

    def __repr__(self):
        return f"OnGpu({self.host})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(copy, self.requires_grad)
        return copy.requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol):
        """A tensor comes back on the CPU, so that `torch.load` takes it as plain weights."""
        if isinstance(self, torch.nn.Parameter):
            return parameter_on_gpu, (self.host.detach(), self.requires_grad)
        return self.host.detach().__reduce_ex__(protocol)

    def data_ptr(self):
        return self.host.data_ptr()

    def tolist(self):
        return self.host.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.host.numpy(force=True).copy()


def parameter_on_gpu(host, requires_grad):
    return torch.nn.Parameter(OnGpu(host), requires_grad)


class Factories(TorchDispatchMode):
    """Also sees calls with no OnGpu among their arguments, such as `zeros(device="cuda")`."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func._can_decompose():
            with self:
                if (parts := func.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return parts
        return dispatch(func, args, kwargs or {})


def dispatch(func, args, kwargs):
    tensors = []
    map_tensors(tensors.append, [*args, *kwargs.values()])
    from_gpu, target = any(isinstance(t, OnGpu) for t in tensors), kwargs.get("device")
    to_gpu = from_gpu if target is None else target.type == "cuda"
    if not (from_gpu or to_gpu):
        return func(*args, **kwargs)
    if func._can_decompose() and (parts := func.decompose(*args, **kwargs)) is not NotImplemented:
        return parts  # inference mode skips the autograd key, where composites come apart
    if from_gpu and func not in COPIES:
        refuse_mixed_devices(func, args, tensors)

    host_kwargs = {name: map_tensors(on_host, value) for name, value in kwargs.items()}
    if target is not None and to_gpu:
        host_kwargs["device"] = torch.device("cpu")
    result = func(*map_tensors(on_host, args), **host_kwargs)
    if func is aten.copy_.default:
        return args[0]
    if not to_gpu or result is None:
        return result
    is_view = func.is_view and isinstance(args[0], torch.Tensor) and not args[0].is_inference()
    with torch.inference_mode(False) if is_view else nullcontext():
        result = map_tensors(OnGpu, result)
    return return_and_correct_aliasing(func, args, kwargs, result)


def map_tensors(function, value):
    """torch's `tree_map` would take most of a test's time."""
    if isinstance(value, list | tuple):
        mapped = [map_tensors(function, item) for item in value]
        return mapped if isinstance(value, list) else tuple(mapped)
    return function(value) if isinstance(value, torch.Tensor) else value


def on_host(tensor):
    return tensor.host if isinstance(tensor, OnGpu) else tensor


def refuse_mixed_devices(func, args, tensors):
    """As on a real GPU, a scalar on the CPU may be read, but not written."""
    first_on_cpu = isinstance(args[0], torch.Tensor) and not isinstance(args[0], OnGpu)
    if func in INDEXING and not first_on_cpu:
        tensors = args[2:3]
    mixed = any(t.ndim and not isinstance(t, OnGpu) for t in tensors)
    if mixed or (first_on_cpu and func._schema.is_mutable):
        raise RuntimeError(f"Expected all tensors to be on the same device in {func}")


def pytest_runtest_setup(item):
    if "no_graph_break" in item.name:
        pytest.skip("torch.compile cannot trace the pretend GPU")


@pytest.fixture(scope="session", autouse=True)
def pretend_gpu():
    if torch.version.cuda is None:
        pytest.skip("the pretend GPU needs a CUDA build of torch")
    import lightning.fabric  # noqa: F401 (these two would ask the driver on import)
    import peft  # noqa: F401

    for name, answer in ANSWERS.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.make_graphed_callables = lambda module, *_, **__: module
    torch.Tensor.pin_memory = lambda tensor, *_: tensor
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    ctypes.c_int.in_dll(DRIVER, "devices").value = 127
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.cudnn.enabled = False
    for kernel in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kernel}_sdp")(False)
    with Factories():
        yield
