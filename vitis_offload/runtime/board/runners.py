"""A bundle's subgraphs on VART's runners. The calls used here are the same in Vitis AI 2.5, 3.0 and 3.5."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.dpu.program import Port
from vitis_offload.errors import DeviceError
from vitis_offload.runtime.board import dpu_facts, vart_calls, vart_faults, vart_modules
from vitis_offload.runtime.vm import Handler, holds_its_memory

Result = TypeVar("Result")


class _Process:
    """What all the models of a process share, as they share VART."""

    lock = threading.Lock()
    runners_made = 0


def _swap_in(subgraph: Any, code: bytes) -> None:
    """With NumPy 2, a pybind11 before 2.12 takes an array for empty. One before 2.6 takes bytes for a string."""
    for value in (np.frombuffer(code, np.int8), code):
        with contextlib.suppress(RuntimeError, TypeError, ValueError):
            subgraph.set_attr("mc_code", value)
            if subgraph.get_attr("mc_code") == code:
                return
    raise vart_faults.Unusable(
        f"This board's `xir` module does not keep the machine code that it is given, with NumPy {np.__version__}. "
        "Install a NumPy before 2.0, or build with --schedule serial, which needs no code to be swapped in."
    )


def _buffers(tensors: Sequence[Any], ports: list[Port]) -> list[tuple[int, np.ndarray]]:
    """In VART's order, which comes from a set and so is arbitrary: each one's place in ours, and a buffer for it."""
    # VART trusts the buffers' sizes, and takes the element type from them: int8 passes through unscaled.
    buffers = {tensor.name: np.zeros(tuple(tensor.dims), np.int8) for tensor in tensors}
    sizes = {port.name: int(np.prod(port.shape)) for port in ports}
    if sizes != {name: buffer[0].size for name, buffer in buffers.items()} and sizes != {
        name: b.size for name, b in buffers.items()
    }:
        raise DeviceError(
            f"VART reports the tensors {sorted(buffers)}, and the bundle expects {sorted(sizes)}, or other sizes."
        )
    return [(list(sizes).index(name), buffer) for name, buffer in buffers.items()]


def _serves_as(array: np.ndarray, buffer: np.ndarray) -> bool:
    """Whether VART can be given the array itself, which saves a copy."""
    return array.size == buffer.size and array.dtype == np.int8 and array.flags.c_contiguous and array.flags.writeable


class Runners:
    """`code` names a file of machine code for each subgraph, to run in place of its xmodel's."""

    def __init__(self, bundle: Bundle, cores: int, code: Sequence[str] = ()) -> None:
        self.bundle, self.cores = bundle, cores
        self._vart, xir = vart_modules.modules()
        subgraphs = bundle.manifest.subgraphs
        # Read now, as the bundle may be rebuilt; and kept, as a runner points into its graph without owning it.
        self._graphs = {s.name: xir.Graph.deserialize(str(bundle.file(s.file))) for s in subgraphs}
        self._code = {s.name: bundle.file(file).read_bytes() for s, file in zip(subgraphs, code)}
        for name, data in self._code.items():
            _swap_in(self._on_the_dpu(name), data)
        self._next_core: dict[str, int] = {}
        self._opened = dict.fromkeys(self._graphs, 0)

    def _on_the_dpu(self, name: str) -> Any:
        children = self._graphs[name].get_root_subgraph().toposort_child_subgraph()
        (dpu,) = (child for child in children if child.has_attr("device") and child.get_attr("device").upper() == "DPU")
        return dpu

    def _protected(self, work: Callable[[], Result], running: SubgraphSpec | None = None) -> Result:
        try:
            return vart_calls.protected(work, self, timed=running is not None)
        except vart_calls.Stopped as stop:
            if stop.timed_out and stop.culprit is not self:
                raise vart_faults.hung("That was in this process, which must start again too.") from None
            log, timed_out = stop.log, stop.timed_out
        except (RuntimeError, OSError, ValueError) as error:
            log, timed_out = str(error), False
        raise vart_faults.explain(log, self.bundle, running, self._code.get(running.name if running else ""), timed_out)

    def _new_runner(self, subgraph: SubgraphSpec) -> Any:
        pool = dpu_facts.memory()
        if pool and pool.reachable < vart_faults.needed_memory([subgraph], self._opened[subgraph.name], self.cores):
            raise vart_faults.out_of_memory(self.bundle.manifest)
        runner = self._protected(lambda: self._vart.Runner.create_runner(self._on_the_dpu(subgraph.name), "run"))
        _Process.runners_made += 1
        return runner

    def _runner(self, subgraph: SubgraphSpec) -> Any:
        """VART deals runners out to the cores in turn. Make and drop some, until the turn is this subgraph's next."""
        with _Process.lock:
            core = self._next_core.get(subgraph.name, _Process.runners_made)
            while (_Process.runners_made - core) % self.cores:
                self._new_runner(min(self.bundle.manifest.subgraphs, key=lambda other: other.yardstick_cycles))
            runner = self._new_runner(subgraph)
            self._next_core[subgraph.name] = core + 1
            self._opened[subgraph.name] += 1
            return runner

    def open(self, subgraph: SubgraphSpec) -> Handler:
        runner = self._runner(subgraph)
        inputs = _buffers(runner.get_input_tensors(), subgraph.inputs)
        outputs = _buffers(runner.get_output_tensors(), subgraph.outputs)

        def execute(given: list[np.ndarray], wanted: list[np.ndarray]) -> int:
            # execute_async does the work, with the GIL released. wait frees VART's wrappers of the buffers.
            job = runner.execute_async(given, wanted)
            waited = runner.wait(job)
            return job[1] or waited

        def run(arrays: list[np.ndarray]) -> None:
            given, wanted, copied = [], [], []
            for at, buffer in inputs:
                if not (is_direct := _serves_as(arrays[at], buffer)):
                    buffer.reshape(-1)[: arrays[at].size] = arrays[at].reshape(-1)
                given.append(arrays[at].reshape(buffer.shape) if is_direct else buffer)
            for at, buffer in outputs:
                array = arrays[len(inputs) + at]
                # A call that is given up may still write, by when memory that was only lent could be gone.
                if not (is_direct := holds_its_memory(array) and _serves_as(array, buffer)):
                    copied.append((array, buffer))
                wanted.append(array.reshape(buffer.shape) if is_direct else buffer)
            if status := self._protected(lambda: execute(given, wanted), subgraph):
                raise vart_faults.BadStatus(f"VART returned status {status} for {subgraph.name}")
            for array, buffer in copied:
                array[...] = buffer.reshape(-1)[: array.size].reshape(array.shape)

        return run
