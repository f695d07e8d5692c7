"""A stand-in for VART's Python module, for what the played board cannot be: Python 3.9 on aarch64, and the Vivado flow.

STAND_IN_PYTHON     on the emulated board: a Python of the host's, to run the simulator in
STAND_IN_TIMES_OUT  a subgraph on which VART aborts as it does when the Vivado flow's driver has given up
"""

from __future__ import annotations

import os
from functools import partial
from typing import NamedTuple

import host_simulator
import numpy as np
import xir

from vitis_offload.dpu.program import Port, Program
from vitis_offload.dpu.simulator import Simulator

STAND_IN = "the instruction simulator"
_answers: dict[tuple, dict[str, np.ndarray]] = {}  # a proof repeats two runs many times


class Tensor(NamedTuple):
    name: str
    dims: list[int]


def _tensors(ports: list[Port]) -> list[Tensor]:
    return [Tensor(port.name, list(port.shape)) for port in ports]


class Runner:
    def __init__(self, program: Program) -> None:
        self.program, python = program, os.environ.get("STAND_IN_PYTHON")
        self._simulate = partial(host_simulator.run, python, program) if python else Simulator(program).run

    @staticmethod
    def create_runner(subgraph: xir.Subgraph, mode: str) -> Runner:
        return Runner(subgraph.program)

    def get_input_tensors(self) -> list[Tensor]:
        return _tensors(self.program.inputs)

    def get_output_tensors(self) -> list[Tensor]:
        return _tensors(self.program.outputs)

    def execute_async(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> tuple[int, int]:
        if self.program.name == os.environ.get("STAND_IN_TIMES_OUT"):
            os.write(2, b"F dpu_controller_dnndk.cpp] Check failed: retval == 0 (-1 vs. 0) run dpu failed.\n")
            os.abort()
        key = (self.program.code, *self.program.constants.values(), *(x.tobytes() for x in inputs))
        if key not in _answers:
            _answers[key] = self._simulate({port.name: x for port, x in zip(self.program.inputs, inputs)})
        for port, y in zip(self.program.outputs, outputs):
            y[...] = _answers[key][port.name]
        return 1, 0

    def wait(self, job: tuple[int, int]) -> int:
        return 0
