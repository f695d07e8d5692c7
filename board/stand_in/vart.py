"""A stand-in for VART's Python module, with our simulator as the DPU. Like VART, it aborts on a fault.

STAND_IN_CORES, STAND_IN_SLEEP_MS   how many calls run at once, and how long each takes
STAND_IN_FINGERPRINT                the DPU's, if it is not the bundle's
STAND_IN_FAULT                      timeout, hang or wrong-byte, optionally followed by :SUBGRAPH
"""

from __future__ import annotations

import os
import threading
import time
from typing import NamedTuple

import numpy as np
import xir

from vitis_offload.dpu.program import Port, Program
from vitis_offload.dpu.simulator import Simulator

STAND_IN = "the instruction simulator"
_cores = threading.Semaphore(int(os.environ.get("STAND_IN_CORES", "2")))
_answers: dict[tuple, dict[str, np.ndarray]] = {}  # so that a repeated call costs only its sleep


class Tensor(NamedTuple):
    name: str
    dims: list[int]


def _abort(message: str) -> None:
    os.write(2, f"{message}\n*** Check failure stack trace: ***\n".encode())
    os.abort()


def _tensors(ports: list[Port]) -> list[Tensor]:
    return [Tensor(port.name, list(port.shape)) for port in reversed(ports)]  # VART's order is arbitrary


class Runner:
    def __init__(self, program: Program) -> None:
        self.program, self.simulator, self.busy, self.calls = program, Simulator(program), False, 0

    @staticmethod
    def create_runner(subgraph: xir.Subgraph, mode: str) -> Runner:
        if subgraph.program is None or mode != "run":
            _abort("F runner.cpp] Check failed: cannot find runner")
        return Runner(subgraph.program)

    def get_input_tensors(self) -> list[Tensor]:
        return _tensors(self.program.inputs)

    def get_output_tensors(self) -> list[Tensor]:
        return _tensors(self.program.outputs)

    def _fault(self) -> str:
        ours = self.program.target.fingerprint
        board = int(os.environ.get("STAND_IN_FINGERPRINT", hex(ours)), 16)
        if board != ours:
            _abort(
                f"W CHECK fingerprint fail! model_fingerprint {ours:#x} is un-matched with actual dpu_fingerprint "
                f"{board:#x}."
            )
        fault, _, only = os.environ.get("STAND_IN_FAULT", "").partition(":")
        return fault if only in ("", self.program.name) else ""

    def execute_async(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> tuple[int, int]:
        if self.busy or not all(
            x.dtype == np.int8 and x.flags.c_contiguous and x.flags.writeable for x in inputs + outputs
        ):
            _abort("F dpu_runner_ddr.cpp] Check failed: the runner is in use, or a buffer is not plain int8")
        self.busy, self.calls, fault = True, self.calls + 1, self._fault()
        if fault == "timeout":
            _abort("F dpu_control_xrt_edge.cpp] dpu timeout! core_idx = 0")
        with _cores:
            end = time.perf_counter() + (
                3600 if fault == "hang" else float(os.environ.get("STAND_IN_SLEEP_MS", "0")) / 1000
            )
            key = (self.program.name, *(x.tobytes() for x in inputs))
            if key not in _answers:
                _answers[key] = self.simulator.run(
                    {tensor.name: x for tensor, x in zip(self.get_input_tensors(), inputs)}
                )
            time.sleep(max(0, end - time.perf_counter()))
        for tensor, y in zip(self.get_output_tensors(), outputs):
            y[...] = _answers[key][tensor.name]
        if fault == "wrong-byte" and self.calls > 2:  # as a race would: not on the first try
            outputs[0].flat[5] ^= 1
        return 1, 0

    def wait(self, job: tuple[int, int]) -> int:
        self.busy = False
        return 0
