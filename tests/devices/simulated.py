"""A simulated accelerator with the devices `sim:0` and `sim:1`.

A tensor on it keeps its values in a CPU tensor, and is placed by CUDA's rules: an operation refuses tensors of two
devices, and NumPy cannot see it. So it shows faults of placement. It says nothing about CUDA's kernels or speed.

Importing this module registers the accelerator with torch for good, through private APIs, so it needs its own process.
"""

from collections import Counter
from functools import partial

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "sim"
CPU = torch.device("cpu")
# This counts the matrix products on each simulated device, by which a test knows where a model ran.
products = Counter()

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "linear", "matmul"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FACTORIES = ("empty.memory_format", "empty_strided", "arange", "arange.start", "arange.start_step", "linspace", "eye")


class Backend(backend_registration._DummyBackendModule):
    """What `torch.sim` offers, as `torch.cuda` does."""

    get_rng_state = staticmethod(lambda device=None: torch.get_rng_state())
    set_rng_state = staticmethod(lambda state, device=None: torch.set_rng_state(state))
    get_amp_supported_dtype = staticmethod(lambda: [torch.float16, torch.bfloat16])
    device_count = staticmethod(lambda: 2)
    synchronize = set_device = empty_cache = staticmethod(lambda device=None: None)


class DeviceTensor(torch.Tensor):
    """A tensor on a simulated device. `host` holds its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host, device):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        # A view of an ordinary tensor stays an ordinary one, also when it is made in inference mode.
        with torch.inference_mode(host.is_inference()):
            tensor = cls._make_wrapper_subclass(cls, host.shape, device=_with_index(device), **layout)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _execute(operation, *args, **kwargs or {})

    # With these two methods, `Module.to` swaps a parameter's whole content.
    def __tensor_flatten__(self):
        return ["host"], self.device

    @staticmethod
    def __tensor_unflatten__(parts, device, size, stride):
        return DeviceTensor(parts["host"], device)

    def __repr__(self):
        return f"{self.host!r} on {self.device}"

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"A tensor on {self.device} must be copied to the CPU before NumPy can read it.")
        return self.host.numpy(force=True)

    def new_tensor(self, data, **options):
        # torch finds the index through the current device, which a backend in Python cannot set.
        return torch.tensor(data, **{"dtype": self.dtype, "device": self.device} | options)

    def tolist(self):
        return self.host.tolist()

    def data_ptr(self):
        return self.host.data_ptr()

    def untyped_storage(self):
        return self.host.untyped_storage()


def _with_index(device):
    device = torch.device(device)
    return torch.device(NAME, 0) if device == torch.device(NAME) else device


def _common_device(name, values):
    """Return the one device of these tensors. As on CUDA, a single number on the CPU goes with any device."""
    tensors = [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]
    devices = {tensor.device for tensor in tensors if tensor.device != CPU or tensor.ndim}
    if len(devices) > 1:
        raise RuntimeError(f"{name} got tensors on {' and '.join(sorted(map(str, devices)))}.")
    return devices.pop() if devices else CPU


def _result_device(name, args, kwargs):
    if kwargs.get("device") is not None:
        return _with_index(kwargs["device"])
    if name == "copy_":
        return args[0].device
    if name in _INDEXING:
        # Indices may also stay on the CPU.
        indices = [index for index in args[1] if index is not None and index.device != CPU]
        return _common_device(name, [args[0], indices, args[2:]])
    if name == "_pack_padded_sequence":
        if args[1].device != CPU:
            raise RuntimeError("The lengths of a packed sequence must be on the CPU.")
        return args[0].device
    return _common_device(name, [args, kwargs])


def _execute(operation, *args, **kwargs):
    """Run an operation on the CPU, and put its results where CUDA would."""
    name = operation.overloadpacket.__name__
    device = _result_device(name, args, kwargs)
    if name in _PRODUCTS:
        products[str(device)] += 1

    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.host, (args, kwargs))
    if kwargs.get("device") is not None and device.type == NAME:
        host_kwargs["device"] = CPU
    host_kwargs.pop("non_blocking", None)
    result = operation(*host_args, **host_kwargs)
    if device.type != NAME:
        return result
    if name == "_pack_padded_sequence":
        return DeviceTensor(result[0], device), result[1]
    if operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags:
        given = {id(each.host): each for each in tree_leaves((args, kwargs)) if isinstance(each, DeviceTensor)}
        return tree_map_only(torch.Tensor, lambda host: given.get(id(host), DeviceTensor(host, device)), result)
    result = tree_map_only(torch.Tensor, partial(DeviceTensor, device=device), result)
    if torch.Tag.inplace_view in operation.tags:
        return return_and_correct_aliasing(operation, args, kwargs, result)
    return result


def _lstm(operation, *args):
    """Run an LSTM by way of the CPU, since torch would look for a fused cell on any other device."""
    # The batch sizes of a packed sequence always stay on the CPU.
    is_packed = operation is torch.ops.aten.lstm.data
    device = _common_device("lstm", [args[0], args[2:]] if is_packed else args)
    result = operation(*tree_map_only(torch.Tensor, lambda tensor: tensor.cpu(), args))
    return tuple(tensor.to(device) for tensor in result)


def _copy_from(source, target, non_blocking=False):
    """Serve `torch.tensor(..., device=...)`, which goes round `__torch_dispatch__`."""
    _execute(torch.ops.aten.copy_.default, target, source)
    return target


def _overload(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


backend_registration._setup_privateuseone_for_python_backend(NAME, backend_module=Backend())
_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
for _name in _FACTORIES:
    _kernels.impl(_name, partial(_execute, _overload(_name)), "PrivateUse1")
for _name in ("lstm.input", "lstm.data"):
    _kernels.impl(_name, partial(_lstm, _overload(_name)), "AutogradPrivateUse1")

# Each of these needs a part of an accelerator that only C++ can provide.
torch.autograd.set_multithreading_enabled(False)
torch.backends.mha.set_fastpath_enabled(False)
torch.accelerator.empty_cache = Backend.empty_cache
