"""A strict fake of CuPy, on NumPy and SciPy.

It has only the calls listed here, checks each against the installed CuPy's signature, refuses
to mix host and device arrays, and counts launches, transfers and synchronisations.
"""

import inspect
from collections import Counter
from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import scipy.ndimage

FREE_BYTES = 2**35
LIBRARY_LAUNCHES = {"argsort": 14, "cumsum": 3, "flatnonzero": 5}
"""The launches of CuPy's functions that take several, on 100,000 rows: a block's objects."""

counters = Counter()
"""Launches, synchronisations, uploads, downloads, and bytes of device memory touched."""


def _unwrap(value):
    """Return the NumPy array behind an argument that CuPy requires on the device."""
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was given where CuPy needs a device array")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value.memory if isinstance(value, DeviceArray) else value


def _wrap_operation(function):
    def call(*arguments, **keywords):
        counters["launches"] += LIBRARY_LAUNCHES.get(function.__name__, 1)
        result = function(*_unwrap(arguments), **{k: _unwrap(v) for k, v in keywords.items()})
        operands = (part for each in arguments for part in (each if type(each) is list else [each]))
        counters["bytes"] += result.nbytes + sum(
            a.memory.nbytes for a in operands if type(a) is DeviceArray
        )
        return DeviceArray(np.asarray(result))

    return call


def _unwrap_index(key):
    """CuPy takes indices from the host too. A boolean mask would synchronise uncounted."""
    parts = key if isinstance(key, tuple) else (key,)
    assert not any(getattr(part, "dtype", None) == np.bool_ for part in parts)
    return tuple(part.memory if isinstance(part, DeviceArray) else part for part in parts)


class DeviceArray:
    __array_ufunc__ = None
    __cuda_array_interface__ = None
    __hash__ = None

    def __init__(self, memory):
        assert memory.dtype.isnative
        self.memory = memory
        self.shape, self.dtype = memory.shape, memory.dtype
        self.size, self.ndim = memory.size, memory.ndim
        self.strides, self.flags, self.nbytes = memory.strides, memory.flags, memory.nbytes
        self.data = SimpleNamespace(ptr=memory.ctypes.data, device_id=0)

    def __array__(self, *_, **__):
        raise TypeError("a device array does not turn into a host array by itself")

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, key):
        selected = np.asarray(self.memory[_unwrap_index(key)])
        if not np.may_share_memory(selected, self.memory):
            counters.update(launches=1, bytes=2 * selected.nbytes)
        return DeviceArray(selected)

    def __setitem__(self, key, value):
        counters.update(launches=1, bytes=2 * self.memory[_unwrap_index(key)].nbytes)
        self.memory[_unwrap_index(key)] = _unwrap(value)

    def get(self, out=None, blocking=True):
        counters.update(synchronisations=int(blocking), downloads=1, bytes=self.memory.nbytes)
        counters["downloaded bytes"] += self.memory.nbytes
        out = np.empty_like(self.memory, order="C") if out is None else out
        out[...] = self.memory
        return out

    def ravel(self):
        return DeviceArray(self.memory.ravel())

    def view(self, dtype):
        return DeviceArray(self.memory.view(dtype))

    def reshape(self, *shape):
        return DeviceArray(self.memory.reshape(*shape))


for _name in ("any", "astype", "copy", "max", "min", "sum", "take"):
    setattr(DeviceArray, _name, _wrap_operation(getattr(np.ndarray, _name)))
for _name in (
    *("eq", "ne", "ge", "gt", "le", "lt", "and", "iand", "or", "invert"),
    *("abs", "add", "sub", "isub", "rsub", "mul", "imul", "rmul", "truediv"),
    *("radd", "iadd", "pow", "neg", "rtruediv", "itruediv", "floordiv", "mod"),
):
    setattr(DeviceArray, f"__{_name}__", _wrap_operation(getattr(np.ndarray, f"__{_name}__")))


def _check_signature(module, name, function):
    def call(*arguments, **keywords):
        real = getattr(import_module(module), name)
        if type(real).__name__ == "ufunc":
            assert len(arguments) == real.nin
        else:
            inspect.signature(real).bind(*arguments, **keywords)
        return function(*arguments, **keywords)

    return call


def _empty(shape, dtype):
    memory = np.empty(shape, dtype)
    memory.reshape(-1).view(np.uint8)[:] = 0xA5  # so that reading it before writing it shows
    return DeviceArray(memory)


def _asarray(array, order):
    if isinstance(array, DeviceArray):
        contiguous = array.memory.flags.c_contiguous
        return array if contiguous else array.copy()
    counters.update(uploads=1, bytes=np.asarray(array).nbytes)
    counters["uploaded bytes"] += np.asarray(array).nbytes
    return DeviceArray(np.array(array, order=order))


def _copyto(target, source):
    target[...] = source


def _flatnonzero(array):
    counters.update(synchronisations=1)
    return _wrap_operation(np.flatnonzero)(array)


def _unique(array, **outputs):
    counters.update(launches=1, synchronisations=1, bytes=4 * array.memory.nbytes)
    return tuple(map(DeviceArray, np.unique(_unwrap(array), **outputs)))


def _label(mask, structure):
    counters.update(launches=1, synchronisations=1, bytes=5 * mask.size)
    labels, count = scipy.ndimage.label(_unwrap(mask), structure)  # CuPy takes it from the host
    return DeviceArray(labels), count


def _create_namespace(module, base, names, **special):
    functions = {name: _wrap_operation(getattr(base, name)) for name in names} | special
    return SimpleNamespace(
        **{name: _check_signature(module, name, f) for name, f in functions.items()}
    )


cupy = _create_namespace(
    "cupy",
    np,
    (
        "arange",
        "argsort",
        "clip",
        "exp",
        "log",
        "concatenate",
        "cumsum",
        "full",
        "maximum",
        "minimum",
        "pad",
        "rint",
        "searchsorted",
        "sqrt",
        "stack",
        "where",
        "zeros",
    ),
    copyto=_copyto,
    empty=_empty,
    flatnonzero=_flatnonzero,
    unique=_unique,
    asarray=_asarray,
    get_default_memory_pool=lambda: SimpleNamespace(total_bytes=lambda: 0),
)
cupy.ndarray = DeviceArray
cupy.cuda = SimpleNamespace(
    alloc_pinned_memory=bytearray,
    PinnedMemory=bytearray,
    PinnedMemoryPointer=lambda memory, offset: memory,
    Stream=lambda non_blocking: nullcontext(),
    get_current_stream=lambda: SimpleNamespace(
        synchronize=lambda: counters.update(synchronisations=1)
    ),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        getDeviceProperties=lambda device: {"name": b"Emulated GPU"},
        memGetInfo=lambda: (FREE_BYTES, FREE_BYTES),
    ),
)
ndimage = _create_namespace(
    "cupyx.scipy.ndimage",
    scipy.ndimage,
    ("correlate1d", "maximum_filter", "minimum_filter"),
    label=_label,
)
