"""The DPU, through VART's Python API. The calls used here are the same in Vitis AI 2.5, 3.0 and 3.5."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.dpu.program import Port
from vitis_offload.errors import DeviceError, first_line
from vitis_offload.runtime import machine
from vitis_offload.runtime.board import calls_under_way, dpu_facts, vart_faults
from vitis_offload.runtime.devices import Device, call
from vitis_offload.runtime.vm import Handler

_PROBE_SECONDS = 120


class _Process:
    """What all the models of a process share, as they share VART."""

    lock = threading.Lock()
    cores = dpu_facts.Cores([])  # as last seen: once VART runs here, no tool can look again
    runners_made = 0


def _buffers(tensors: Sequence[Any], ports: list[Port]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Buffers in VART's order, which comes from a set and so is arbitrary; and the same buffers in ours."""
    # VART trusts the buffers' sizes, and takes the element type from them: int8 passes through unscaled.
    buffers = {tensor.name: np.zeros(tuple(tensor.dims), np.int8) for tensor in tensors}
    sizes = {port.name: int(np.prod(port.shape)) for port in ports}
    if sizes != {name: buffer[0].size for name, buffer in buffers.items()} and sizes != {
        name: b.size for name, b in buffers.items()
    }:
        raise DeviceError(
            f"VART reports the tensors {sorted(buffers)}, and the bundle expects {sorted(sizes)}, or other sizes."
        )
    return list(buffers.values()), [buffers[port.name].reshape(-1)[: sizes[port.name]] for port in ports]


def _smallest(bundle: Bundle) -> SubgraphSpec:
    return min(bundle.manifest.subgraphs, key=lambda subgraph: subgraph.yardstick_cycles)


class DpuDevice(Device):
    """Unless the caller is `guarded` against an abort, a child process tries the DPU first when its
    fingerprint is unknown, or its memory is short.
    """

    name = "dpu"

    def __init__(self, bundle: Bundle, guarded: bool = False) -> None:
        super().__init__(bundle)
        try:
            import vart
            import xir
        except ImportError as error:
            raise DeviceError(f"{vart_faults.MISSING} ({first_line(error)})") from None
        self._vart, self._xir = vart, xir
        self._next_core: dict[str, int] = {}  # for each subgraph that has a runner
        if bundle.manifest.subgraphs:
            with _Process.lock:
                self._check_the_board(guarded)
        # Read now, as the bundle may be rebuilt; and kept, as a runner points into its graph without owning it.
        self._graphs = {s.name: xir.Graph.deserialize(str(bundle.file(s.file))) for s in bundle.manifest.subgraphs}
        found, target = _Process.cores, bundle.manifest.target
        self.cores = len(found.fingerprints) or target.cores
        bundle.manifest.target = replace(target, clock_mhz=found.clock_mhz or target.clock_mhz)  # for the estimates
        self.stand_in = getattr(vart, "STAND_IN", "") or (
            "" if machine.is_zynq() else "whatever this VART is: the machine is not a Zynq"
        )
        self.description = (
            f"not hardware: the DPU is stood in for by {self.stand_in}"
            if self.stand_in
            else "the board's DPU, through VART"
        )

    def _check_the_board(self, guarded: bool) -> None:
        manifest, holder = self.bundle.manifest, dpu_facts.holder()
        if holder not in (None, os.getpid()):
            raise vart_faults.held(holder)
        if holder is None:
            _Process.cores = dpu_facts.query_cores()
        for fingerprint in _Process.cores.fingerprints:
            if fingerprint != manifest.target.fingerprint:
                raise vart_faults.mismatch(manifest, fingerprint)
        if guarded or holder:  # a child would wait for our own lock
            return
        pool = dpu_facts.memory()
        if not _Process.cores.fingerprints or (pool and pool.free < vart_faults.needed_memory(manifest.subgraphs)):
            self._probe()

    def _probe(self) -> None:
        paths = os.pathsep.join([str(Path(__file__).parents[3]), *sys.path])
        command, running = [sys.executable, "-m", __name__, str(self.bundle.folder)], [_smallest(self.bundle)]
        try:
            result = subprocess.run(
                command,
                env={**os.environ, "PYTHONPATH": paths},
                capture_output=True,
                timeout=_PROBE_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise vart_faults.unanswered((error.stderr or b"").decode(errors="replace"), self.bundle, running) from None
        if result.returncode < 0:  # anything short of a crash will be met again here, as an exception
            raise vart_faults.explain(result.stderr.decode(errors="replace"), self.bundle, running)
        if result.returncode == 0 and not _Process.cores.fingerprints:
            target = self.bundle.manifest.target
            _Process.cores = dpu_facts.Cores([target.fingerprint] * target.cores)

    def _new_runner(self, subgraph: SubgraphSpec) -> Any:
        pool = dpu_facts.memory()
        if pool and pool.reachable < vart_faults.needed_memory([subgraph], subgraph.name not in self._next_core):
            raise vart_faults.out_of_memory(self.bundle.manifest)
        children = self._graphs[subgraph.name].get_root_subgraph().toposort_child_subgraph()
        (dpu,) = (child for child in children if child.has_attr("device") and child.get_attr("device").upper() == "DPU")
        runner = self._vart.Runner.create_runner(dpu, "run")
        _Process.runners_made += 1
        return runner

    def _runner(self, subgraph: SubgraphSpec) -> Any:
        """VART deals runners out to the cores in turn. Make and drop some, until the turn is this subgraph's next."""
        with _Process.lock:
            core = self._next_core.get(subgraph.name, _Process.runners_made)
            while (_Process.runners_made - core) % self.cores:
                self._new_runner(_smallest(self.bundle))
            runner = self._new_runner(subgraph)
            self._next_core[subgraph.name] = core + 1
            return runner

    def open(self, subgraph: SubgraphSpec) -> Handler:
        try:
            runner = self._runner(subgraph)
        except (RuntimeError, OSError, ValueError) as error:
            raise vart_faults.explain(first_line(error), self.bundle) from error
        vart_inputs, inputs = _buffers(runner.get_input_tensors(), subgraph.inputs)
        vart_outputs, outputs = _buffers(runner.get_output_tensors(), subgraph.outputs)
        under_way = calls_under_way.Call(self.bundle.manifest.subgraphs.index(subgraph))

        def run(arrays: list[np.ndarray]) -> None:
            for buffer, array in zip(inputs, arrays):
                buffer[:] = array.reshape(-1)
            try:
                with under_way:
                    # execute_async does the work, with the GIL released. wait frees VART's wrappers of the buffers.
                    job = runner.execute_async(vart_inputs, vart_outputs)
                    status = runner.wait(job) or job[1]
            except (RuntimeError, OSError) as error:
                raise vart_faults.explain(str(error), self.bundle, [subgraph]) from error
            if status:
                raise vart_faults.DpuTimeout(stops=[f"VART returned status {status} for {subgraph.name}."])
            for buffer, array in zip(outputs, arrays[len(inputs) :]):
                array[...] = buffer.reshape(array.shape)

        return run


def _try_the_dpu(bundle: Bundle) -> None:
    """All the runners of one thread, for their memory; and one run, at which VART checks the fingerprint."""
    device, smallest = DpuDevice(bundle, guarded=True), _smallest(bundle)
    handlers = {subgraph.name: device.open(subgraph) for subgraph in bundle.manifest.subgraphs}
    call(handlers[smallest.name], smallest, bundle.golden_ports(smallest)[0])


if __name__ == "__main__":
    _try_the_dpu(Bundle(sys.argv[1]))
