"""What can answer for a DPU subgraph."""

from __future__ import annotations

import abc

import numpy as np

from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.runtime.vm import Handler


class Device(abc.ABC):
    name = ""
    description = ""
    stand_in = ""  # set when VART answers, but not with a DPU
    program = ""  # on a DPU: tuned or serial
    cycles: list[int] | None = None  # on the two rulers, where the programs that run are not those of the xmodels
    notice = ""  # to tell the user

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    @abc.abstractmethod
    def open(self, subgraph: SubgraphSpec) -> Handler:
        """A handler for one thread."""


def call(handler: Handler, subgraph: SubgraphSpec, inputs: list[np.ndarray]) -> list[np.ndarray]:
    outputs = [np.zeros(port.shape, np.int8) for port in subgraph.outputs]
    handler([*inputs, *outputs])
    return outputs


class SimulatorDevice(Device):
    name = "simulator"
    description = "the instruction simulator, not hardware"

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        # Read now: the bundle may be rebuilt before a thread first runs it.
        self._programs = {subgraph.name: bundle.program(subgraph) for subgraph in bundle.manifest.subgraphs}

    def open(self, subgraph: SubgraphSpec) -> Handler:
        simulator = Simulator(self._programs[subgraph.name])

        def run(arrays: list[np.ndarray]) -> None:
            results = simulator.run({port.name: array for port, array in zip(subgraph.inputs, arrays)})
            for port, array in zip(subgraph.outputs, arrays[len(subgraph.inputs) :]):
                array[...] = results[port.name].reshape(array.shape)

        return run


class ReplayDevice(Device):
    """Gives the golden outputs whatever it is asked, so that the CPU part can be checked and timed alone."""

    def __init__(self, bundle: Bundle, record: bool = False) -> None:
        super().__init__(bundle)
        self.record = record
        self.received: dict[str, list[np.ndarray]] = {}

    def open(self, subgraph: SubgraphSpec) -> Handler:
        outputs = self.bundle.golden_ports(subgraph)[1]

        def run(arrays: list[np.ndarray]) -> None:
            if self.record:
                self.received[subgraph.name] = [array.copy() for array in arrays[: len(subgraph.inputs)]]
            for value, array in zip(outputs, arrays[len(subgraph.inputs) :]):
                array[...] = value.reshape(array.shape)

        return run
