"""A model's CPU part joined to what answers for its subgraphs, and the shortcuts through it that a build verified."""

from __future__ import annotations

import platform
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vitis_offload.bundle.contents import RUNTIME_FOLDER, Bundle, cut_library
from vitis_offload.errors import OffloadError
from vitis_offload.runtime import machine, vm

Handlers = Callable[[], dict[str, vm.Handler]]  # new ones, for one thread


def open_library(bundle: Bundle, name: str | None = None) -> Any:
    name = name or f"cpu/{platform.machine()}.so"
    if name not in bundle.manifest.files or (
        bundle.manifest.needs_avx2 and not machine.is_arm() and not machine.has_avx2()
    ):
        raise OffloadError(
            f"{bundle.folder} was built on another kind of computer, and has no code for this one. Build it here."
        )
    vm.start_runtime(bundle.folder / RUNTIME_FOLDER)
    return vm.load_library(bundle.file(name))


class Network:
    """Threads may share it. Each gets VMs and DPU runners of its own."""

    def __init__(self, bundle: Bundle, handlers: Handlers, to_int8: bool, library: str | None = None) -> None:
        self._manifest, self._new_handlers, self._local = bundle.manifest, handlers, threading.local()
        self._whole = open_library(bundle, library)
        self._frame = self._whole, "frame"
        self._is_direct = to_int8 and not self._manifest.frame_gives and bool(self._manifest.input_table)
        if to_int8 and not (
            self._manifest.frame_gives or self._is_direct
        ):  # formats 2 and 3 have it in a library apart
            self._frame = open_library(bundle, cut_library(platform.machine())), "main"

    def _own(self, name: str, make: Callable[[], Any]) -> Any:
        if not hasattr(self._local, name):
            setattr(self._local, name, make())
        return getattr(self._local, name)

    def _handlers(self) -> dict[str, vm.Handler]:
        return self._own("handlers", self._new_handlers)

    def new_vm(self, wrap: Callable[[vm.Handler], vm.Handler] = lambda handler: handler) -> vm.Vm:
        return vm.Vm(self._whole, {name: wrap(handler) for name, handler in self._new_handlers().items()})

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From the model's own inputs to its own outputs."""
        return self._own("whole", lambda: vm.Vm(self._whole, self._handlers())).run(inputs)

    def run_frame(self, x: np.ndarray, ports: list[np.ndarray] | None = None) -> list[np.ndarray]:
        """By the CPU part's function `frame`. The last subgraph's outputs are added to `ports`, for `from_int8`."""
        last, local, (library, function) = self._manifest.subgraphs[-1], self._local, self._frame

        def new_vm() -> vm.Vm:
            handlers = self._handlers()

            def keeping(arrays: list[np.ndarray]) -> None:
                handlers[last.name](arrays)
                if local.kept is not None:
                    local.kept += [array.copy() for array in arrays[len(last.inputs) :]]

            return vm.Vm(library, {**handlers, last.name: keeping}, function)

        local.kept = ports
        return self._own("frame", new_vm).run([x])

    def to_int8(self, x: np.ndarray) -> list[np.ndarray]:
        """The last subgraph's outputs. Where the bundle has an input table, `x` is the first subgraph's input."""
        last, ports = self._manifest.subgraphs[-1], []
        if self._is_direct:
            ports = [np.empty(port.shape, np.int8) for port in last.outputs]
            self._handlers()[last.name]([x, *ports])
        else:
            self.run_frame(x, ports)
        return ports

    def from_int8(self, ports: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The model's own outputs, from what `to_int8` gave. The build saw them depend on nothing else."""
        *earlier, last = self._manifest.subgraphs
        local, self._local.given = self._local, ports

        def giving(arrays: list[np.ndarray]) -> None:
            for array, value in zip(arrays[len(last.inputs) :], local.given):
                array[...] = value

        handlers: dict[str, vm.Handler] = {**{subgraph.name: lambda _: None for subgraph in earlier}, last.name: giving}
        blank = [np.zeros(spec.shape, spec.dtype) for spec in self._manifest.inputs]
        return self._own("tail", lambda: vm.Vm(self._whole, handlers)).run(blank)
