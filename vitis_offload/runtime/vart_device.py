"""The DPU, through VART's Python API. The calls used here are the same in Vitis AI 2.5, 3.0 and 3.5."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.dpu.program import Port
from vitis_offload.errors import DeviceError, first_line
from vitis_offload.runtime import machine, vart_faults
from vitis_offload.runtime.bundle import Bundle
from vitis_offload.runtime.devices import Device, call
from vitis_offload.runtime.manifest import SubgraphSpec
from vitis_offload.runtime.vm import Handler

_PROBE_SECONDS = 120
calls_under_way: dict[int, float] = {}  # for each thread that is inside VART, since when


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


class DpuDevice(Device):
    """Unless the caller is `guarded` against an abort, a child process tries the DPU first when its
    fingerprint is unknown.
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
        self._graphs: dict[str, Any] = {}  # a runner points into its graph without owning it
        self._lock = threading.Lock()
        cores = vart_faults.board_fingerprints()
        for fingerprint in cores:
            if fingerprint != bundle.manifest.target.fingerprint and bundle.manifest.subgraphs:
                raise vart_faults.mismatch(bundle.manifest, fingerprint)
        if not cores and not guarded and bundle.manifest.subgraphs:
            self._probe()
        self.cores = len(cores) or bundle.manifest.target.cores
        self.stand_in = getattr(vart, "STAND_IN", "") or (
            "" if machine.is_zynq() else "whatever this VART is: the machine is not a Zynq"
        )
        self.description = (
            f"not hardware: the DPU is stood in for by {self.stand_in}"
            if self.stand_in
            else "the board's DPU, through VART"
        )

    def _probe(self) -> None:
        paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
        command = [sys.executable, "-m", __name__, str(self.bundle.folder)]
        try:
            result = subprocess.run(
                command,
                env={**os.environ, "PYTHONPATH": paths},
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PROBE_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise DeviceError(vart_faults.TIMED_OUT) from None
        if result.returncode < 0:  # anything short of a crash will be met again here, as an exception
            raise vart_faults.explain(result.stderr, self.bundle.manifest)

    def _runner(self, subgraph: SubgraphSpec) -> Any:
        with self._lock:
            if subgraph.name not in self._graphs:
                self._graphs[subgraph.name] = self._xir.Graph.deserialize(str(self.bundle.file(subgraph.file)))
            children = self._graphs[subgraph.name].get_root_subgraph().toposort_child_subgraph()
            (dpu,) = (
                child for child in children if child.has_attr("device") and child.get_attr("device").upper() == "DPU"
            )
            return self._vart.Runner.create_runner(dpu, "run")

    def open(self, subgraph: SubgraphSpec) -> Handler:
        try:
            runner = self._runner(subgraph)
        except (RuntimeError, OSError, ValueError) as error:
            raise vart_faults.explain(first_line(error), self.bundle.manifest) from error
        vart_inputs, inputs = _buffers(runner.get_input_tensors(), subgraph.inputs)
        vart_outputs, outputs = _buffers(runner.get_output_tensors(), subgraph.outputs)

        def run(arrays: list[np.ndarray]) -> None:
            for buffer, array in zip(inputs, arrays):
                buffer[:] = array.reshape(-1)
            calls_under_way[threading.get_ident()] = time.monotonic()
            try:
                # execute_async does the work, with the GIL released. wait frees VART's wrappers of the buffers.
                job = runner.execute_async(vart_inputs, vart_outputs)
                status = runner.wait(job) or job[1]
            except (RuntimeError, OSError) as error:
                raise vart_faults.explain(first_line(error), self.bundle.manifest) from error
            finally:
                del calls_under_way[threading.get_ident()]
            if status:
                raise DeviceError(f"VART returned status {status} for {subgraph.name}. {vart_faults.TIMED_OUT}")
            for buffer, array in zip(outputs, arrays[len(inputs) :]):
                array[...] = buffer.reshape(array.shape)

        return run


if __name__ == "__main__":  # the probe
    _bundle = Bundle(sys.argv[1])
    _smallest = min(_bundle.manifest.subgraphs, key=lambda subgraph: subgraph.yardstick_cycles)
    _device = DpuDevice(_bundle, guarded=True)
    call(_device.open(_smallest), _smallest, _bundle.golden_ports(_smallest)[0])
