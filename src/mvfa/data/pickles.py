"""Reading pickled arrays, tensors and plain containers without running any code that the file names."""

import io
import math
import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_STORAGES = {
    **{"FloatStorage": "f4", "DoubleStorage": "f8", "HalfStorage": "f2", "BoolStorage": "?", "ByteStorage": "u1"},
    **{"LongStorage": "i8", "IntStorage": "i4", "ShortStorage": "i2", "CharStorage": "i1"},
}


def load_pickle(path: Path) -> Any:
    """Return a pickle's content, with its tensors as arrays. Arrays use the bytes that were read, without a copy."""
    try:
        with path.open("rb") as file:
            return _Unpickler(file, encoding="latin1").load()  # Python 2 wrote an array's bytes as a string.
    except MemoryError:
        raise ValueError(f"{path} is damaged or does not fit in memory. Converting it needs about its size.") from None
    except Exception as error:  # A damaged pickle can raise anything.
        raise ValueError(f"Cannot read {path} as a pickle of arrays: {error or type(error).__name__}.") from None


# NumPy's own classes trust a pickle's state, down to pointers in raw bytes, so the file only ever reaches stand-ins.
class _Dtype:
    def __init__(self, code: str, *flags: bool) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "fiubUSO":
            raise ValueError(f"arrays of type {self.dtype} are not read")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        _, shape, kind, fortran, data = state
        if self.size or (kind.dtype.hasobject and len(data) != math.prod(shape)):
            raise ValueError("an array is damaged")
        super().__setstate__((1, shape, kind.dtype, fortran, data))


def _from_buffer(data: bytes | str, kind: _Dtype) -> np.ndarray:
    if not isinstance(data, bytes | bytearray | str):
        raise ValueError("an array is damaged")
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, kind.dtype)


def _storage(data: bytes) -> tuple[bytes, int, np.dtype]:
    """Find the values in what `torch.save` wrote: five small pickles, a count of 8 bytes, then the values."""
    file = io.BytesIO(data)
    parts = [_Unpickler(file).load() for _ in range(5)]
    return data, file.tell() + 8, np.dtype(_STORAGES[parts[3][1]])


def _tensor(storage: tuple[bytes, int, np.dtype], offset: int, shape: Any, strides: Any, *rest: Any) -> np.ndarray:
    data, start, dtype = storage
    values = _from_buffer(data, _Dtype("u1"))[start:].view(dtype)[offset:]
    if math.prod(shape) > max(len(data), 1):
        raise ValueError("a tensor is larger than its data")
    return np.ndarray(shape, dtype, values, strides=[step * dtype.itemsize for step in strides])


_NUMPY: dict[str, Callable[..., Any]] = {
    "multiarray._reconstruct": lambda *_: _Array(0),
    "multiarray.scalar": lambda kind, data: _from_buffer(data, kind)[0] if data else "",
    "numeric._frombuffer": lambda data, kind, shape, order, axes=None: (
        _from_buffer(data, kind).reshape(shape, order=order)
        if axes is None
        else _from_buffer(data, kind).reshape(shape).transpose(axes)
    ),
}
_ALLOWED: dict[str, Callable[..., Any]] = {
    **{f"numpy.{core}.{name}": function for core in ("core", "_core") for name, function in _NUMPY.items()},
    "numpy.dtype": _Dtype,
    "torch.storage._load_from_bytes": _storage,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": lambda *_: {},
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "__builtin__.bytes": lambda: b"",
}
# Names that a pickle only passes along, and never calls.
_INERT = {
    *("numpy.ndarray", "builtins.list", "builtins.dict", "__builtin__.list", "__builtin__.dict"),
    *(f"torch.{name}" for name in _STORAGES),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in _INERT:
            return name
        if f"{module}.{name}" == "easydict.EasyDict":
            return type(name, (dict,), {})
        function = _ALLOWED.get(f"{module}.{name}")
        if function is None:
            raise ValueError(f"it asks for {module}.{name}, and only arrays, tensors, lists and dicts are loaded")
        return lambda *arguments: function(*arguments)  # A pickle can set attributes on what it is handed.

    def persistent_load(self, pid: Any) -> Any:
        return pid
