"""TVM's Relax virtual machine, through tvm_ffi alone. Whoever makes one says what answers for each DPU subgraph."""

from __future__ import annotations

import ctypes
import importlib.util
import struct
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.runtime import machine

# Takes a subgraph's input arrays followed by its output arrays, and fills the outputs.
Handler = Callable[[list[np.ndarray]], None]
_CPU, _POOLED_ALLOCATOR = 1, 2
_binding = threading.Lock()  # handlers pass through TVM's global registry while a VM is made
_RUNTIME_LIBRARY = "libtvm_runtime.so"
_ffi: Any = None


def _installed_library() -> Path | None:
    """The runtime of the TVM that pip installed with the compiler. Any other on a board is likely PyXIR's old one."""
    ours = not machine.is_arm() or machine.has_module("vitis_offload.pipeline") or "tvm_ffi" in sys.modules
    spec = importlib.util.find_spec("tvm") if ours and machine.has_module("tvm") else None
    library = Path(spec.origin).parent / "lib" / _RUNTIME_LIBRARY if spec and spec.origin else None
    return library if library and library.is_file() else None


def start_runtime(carried: Path | None = None) -> None:
    """Load TVM's runtime: on a host the installed one, and on a board the one that a bundle carries in that folder."""
    global _ffi
    if _ffi is not None:
        return
    if installed := _installed_library():
        library = installed
    elif sys.modules.get("tvm"):
        raise OffloadError("This process has imported an old TVM, whose library clashes with ours. Do not import tvm.")
    elif not machine.is_arm():
        raise OffloadError("This Python lacks TVM. On a PC, use the `offload` command that pip installed.")
    elif carried is None or not (carried / _RUNTIME_LIBRARY).is_file():
        raise OffloadError(
            "This bundle lacks the board's TVM runtime. On the host, run `offload finish BUNDLE`, and copy it again."
        )
    elif not list(carried.glob("tvm_ffi/core.cpython-{}{}-*".format(*sys.version_info))):
        raise OffloadError(f"The bundle's TVM runtime is for Python 3.9 to 3.12, and this is {sys.version.split()[0]}.")
    else:
        library = carried / _RUNTIME_LIBRARY
        sys.path.insert(0, str(carried))
    # tvm_ffi imports torch whenever it is installed, which takes seconds.
    hidden = "torch" not in sys.modules and sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        import tvm_ffi
    finally:
        if hidden:
            del sys.modules["torch"]
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)  # our libraries name no dependencies
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    if (extra := library.with_name("libtvm_runtime_extra.so")).is_file():  # for top-k in bundles of formats 1 and 2
        ctypes.CDLL(str(extra))
    _ffi = tvm_ffi


@lru_cache(maxsize=256)
def _bytes_type(size: int) -> Any:
    return ctypes.c_char * size


def _view(tensor: Any) -> np.ndarray:
    """NumPy 1.21 has no DLPack. The view keeps the tensor alive, and so out of TVM's pool."""
    dtype, shape = np.dtype(str(tensor.dtype)), tuple(tensor.shape)
    size = dtype.itemsize
    for extent in shape:
        size *= extent
    memory = _bytes_type(size).from_address(tensor.data_ptr())
    memory.owner = tensor
    return np.ndarray(shape, dtype, memory)


def holds_its_memory(array: np.ndarray) -> bool:
    """Whether that lasts as long as the array does."""
    return array.flags.owndata or hasattr(array.base, "owner")


def load_library(path: Path) -> Any:
    """The loader caches libraries by name, which would hide a bundle rebuilt in place. Spell each name uniquely."""
    status = path.stat()
    spelling = "".join(
        "./" if bit == "1" else "/" for bit in f"{hash((status.st_ino, status.st_mtime_ns)) & 0xFFFFFFFF:b}"
    )
    return _ffi.load_module(f"{path.resolve().parent}/{spelling}{path.name}")


class Vm:
    """For one thread at a time."""

    def __init__(self, library: Any, handlers: Mapping[str, Handler], function: str = "main") -> None:
        self._failures: list[BaseException] = []
        self._inputs: list[Any] = []
        with _binding:
            for name, handler in handlers.items():
                _ffi.register_global_func(name, self._bound(handler, self._failures), override=True)
            self._vm = library["vm_load_executable"]()
            self._vm["vm_initialization"](_CPU, 0, _POOLED_ALLOCATOR)
            for name in handlers:
                _ffi.remove_global_func(name)
        self._main = self._vm[function]

    @staticmethod
    def _bound(handler: Handler, failures: list[BaseException]) -> Callable[..., None]:
        def call(*tensors: Any) -> None:
            try:
                handler([_view(tensor) for tensor in tensors])
            except BaseException as error:  # the VM would turn it into a RuntimeError, so keep the original
                failures.append(error)
                raise RuntimeError("a DPU subgraph failed") from None

        return call

    def _call(self, function: Any, inputs: Sequence[np.ndarray]) -> Any:
        if not self._inputs:
            allocate, cpu = _ffi.get_global_func("runtime.TVMTensorAllocWithScope"), _ffi.device("cpu", 0)
            self._inputs = [allocate(_ffi.Shape(x.shape), _ffi.dtype(str(x.dtype)), cpu, None) for x in inputs]
        for tensor, value in zip(self._inputs, inputs):
            _view(tensor)[...] = value
        try:
            return function(*self._inputs)
        except RuntimeError:
            if self._failures:
                raise self._failures.pop() from None
            raise

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        result = self._call(self._main, inputs)
        return [_view(tensor).copy() for tensor in ([result] if isinstance(result, _ffi.Tensor) else result)]

    def time(self, inputs: Sequence[np.ndarray], number: int, repeat: int) -> list[float]:
        """TVM's time_evaluator: `repeat` means, each over `number` runs, in seconds. It runs once more to warm up."""
        timer = _ffi.get_global_func("runtime.RPCTimeEvaluator")(
            self._vm, "main", _CPU, 0, number, repeat, 0, 100, 0, 1, 0, ""
        )
        return list(struct.unpack(f"{repeat}d", bytes(self._call(timer, inputs))))

    def profile(self, inputs: Sequence[np.ndarray], runs: int) -> dict[str, float]:
        """Seconds in each kernel, by name. It slows this VM down for good."""
        totals: dict[str, float] = {}

        def instrument(function: Any, name: str, before: bool, *_: Any) -> int:
            totals[name] = totals.get(name, 0.0) + (-1 if before else 1) * (time.perf_counter() - start) / runs
            return 0

        self.run(inputs)
        start = time.perf_counter()
        self._vm["set_instrument"](instrument)
        for _ in range(runs):
            self._call(self._main, inputs)
        return totals
