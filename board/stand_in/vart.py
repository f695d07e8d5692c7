"""A stand-in for VART's Python module, with our simulator as the DPU. Its habits are those of VART's open source.

It aborts on a fault, deals runners out to the cores in turn, and pairs tensors by a part of their names. With
OFFLOAD_SYSTEM_ROOT it keeps the board's files there: it holds tmp/DPU_0, takes its memory from proc/meminfo, and is the
Vivado flow's driver if dev/dpu exists.

STAND_IN_CORES, STAND_IN_SLEEP_MS   how many cores there are, and how long each call takes
STAND_IN_RULER                      yardstick or cautious: each call takes its cycles on that ruler
STAND_IN_FINGERPRINT                the DPU's, if it is not the bundle's
STAND_IN_FAULT                      see faults.py
STAND_IN_LOG                        a file that gets a line for each run
STAND_IN_PYTHON                     on the emulated board: a Python of the host's, to run the simulator in
"""

from __future__ import annotations

import fcntl
import itertools
import os
import threading
import time
import weakref
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import faults
import host_simulator
import numpy as np
import xir

from vitis_offload.dpu import timing
from vitis_offload.dpu.program import Port, Program
from vitis_offload.runtime.board import dpu_facts

STAND_IN = "the instruction simulator"
_root = Path(os.environ["OFFLOAD_SYSTEM_ROOT"]) if "OFFLOAD_SYSTEM_ROOT" in os.environ else None
_vivado_flow = bool(_root and (_root / "dev/dpu").exists())
_driver_refuses = faults.is_hung() and not _vivado_flow  # once the process that hung it has ended
_shows_counters = os.environ.get("XLNX_SHOW_DPU_COUNTER") == "1"
_cores = [threading.Lock() for _ in range(int(os.environ.get("STAND_IN_CORES", "2")))]
_turns = itertools.count()
_answers: dict[tuple, dict[str, np.ndarray]] = {}  # so that a repeated call costs only its sleep
runners: list[weakref.ref[Runner]] = []


class Tensor(NamedTuple):
    name: str
    dims: list[int]


def _abort(message: str) -> None:
    os.write(2, f"{message}\n*** Check failure stack trace: ***\n".encode())
    os.abort()


def _tensors(ports: list[Port]) -> list[Tensor]:
    return [Tensor(port.name, list(port.shape)) for port in reversed(ports)]  # VART's order is arbitrary


def _paired(tensors: list[Tensor]) -> list[str]:
    return [next(other.name for other in tensors if tensor.name in other.name) for tensor in tensors]


def hold_the_dpu() -> None:
    """Until the process ends."""
    if _root is None or _vivado_flow:
        return
    descriptor = os.open(_root / "tmp/DPU_0", os.O_WRONLY | os.O_CREAT)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.write(2, b"I xrt_device_handle_imp.cpp] waiting for process to release the resource: DPU_0\n")
        fcntl.lockf(descriptor, fcntl.LOCK_EX)


def _allocate(program: Program) -> None:
    if _root and (_root / "proc/meminfo").exists():
        free = int((_root / "proc/meminfo").read_text().partition("CmaFree:")[2].split()[0])
        if sum(program.region_sizes.values()) > 1024 * free:
            _abort("F buffer_object_xrt_imp.cpp] Check failed: bo_ != XRT_NULL_BO allocation failure")


class Runner:
    def __init__(self, program: Program) -> None:
        self.program, self.busy = program, False
        python = os.environ.get("STAND_IN_PYTHON")
        self._simulate = partial(host_simulator.run, python, program) if python else faults.FaultyDpu(program).run
        self.core = next(_turns) % len(_cores)
        runners.append(weakref.ref(self))

    @staticmethod
    def create_runner(subgraph: xir.Subgraph, mode: str) -> Runner:
        if subgraph.program is None or mode != "run":
            _abort("F runner.cpp] Check failed: cannot find runner")
        hold_the_dpu()
        _allocate(subgraph.program)
        return Runner(subgraph.program)

    def get_input_tensors(self) -> list[Tensor]:
        return _tensors(self.program.inputs)

    def get_output_tensors(self) -> list[Tensor]:
        return _tensors(self.program.outputs)

    def _check_the_dpu(self) -> None:
        ours = self.program.target.fingerprint
        board = int(os.environ.get("STAND_IN_FINGERPRINT", hex(ours)), 16)
        if board != ours:
            _abort(
                f"W CHECK fingerprint fail! model_fingerprint {ours:#x} is un-matched with actual dpu_fingerprint "
                f"{board:#x}."
            )
        if _driver_refuses:
            (_root / "kernel.log").write_text("[   99.5] [drm:zocl_command_ioctl] *ERROR* KDS is in bad state\n")
            _abort("F xrt_cu.cpp] Check failed: exec_buf_result == 0 (-1 vs. 0) cannot execute buffer")
        if faults.is_hung() or faults.times_out(self.program):
            self._time_out()

    @cached_property
    def _cycles(self) -> int:
        target = self.program.target
        ruler = next((ruler for ruler in target.rulers if ruler.name == os.environ.get("STAND_IN_RULER")), None)
        return timing.timeline(self.program.instructions, target, ruler).cycles if ruler else 0

    def _counters(self, stuck: bool) -> dict[str, int]:
        """A stuck DPU is inside its first instruction that computes, with all that comes before it done."""
        instructions, counters = self.program.instructions, {}
        working = (place for place, x in enumerate(instructions) if x.op in ("CONV", "ALU", "ELEW", "END"))
        stop = next(working) if stuck else len(instructions)
        for letter, engine in (("L", 0), ("C", 2), ("S", 1), ("M", 3)):
            counters[f"{letter}START"] = sum(instruction.engine == engine for instruction in instructions[: stop + 1])
            counters[f"{letter}END"] = sum(instruction.engine == engine for instruction in instructions[:stop])
        return counters

    @cached_property
    def _final_counters(self) -> str:
        return self._printed_counters(False)

    def _printed_counters(self, stuck: bool) -> str:
        values = {**self._counters(stuck), "CYCLE_L": self._cycles, "CYCLE_H": 0}
        return "".join(f" {name} {value} " for name, value in values.items())

    def _time_out(self) -> None:
        time.sleep(dpu_facts.timeout_seconds())
        if not _vivado_flow:
            _abort(f"F dpu_control_xrt_edge.cpp] dpu timeout! core_idx = {self.core}\n{self._printed_counters(True)}")
        registers = [f"{name.replace('M', 'P'):<27} {value:08x}" for name, value in self._counters(True).items()]
        lines = [f"cu[{self.core}] timeout", "Dump DPU Registers:", f"[CU-{self.core}]", *registers, "[SOFTMAX]"]
        (_root / "kernel.log").write_text("".join(f"[   71.5] xlnx-dpu 8f000000.dpu: {line}\n" for line in lines))
        _abort("F dpu_controller_dnndk.cpp] Check failed: retval == 0 (-1 vs. 0) run dpu failed.")

    def _seconds(self) -> float:
        return (float(os.environ.get("STAND_IN_SLEEP_MS", "0")) + self.program.target.milliseconds(self._cycles)) / 1000

    def execute_async(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> tuple[int, int]:
        if self.busy or not all(
            x.dtype == np.int8 and x.flags.c_contiguous and x.flags.writeable for x in inputs + outputs
        ):
            _abort("F dpu_runner_ddr.cpp] Check failed: the runner is in use, or a buffer is not plain int8")
        self.busy = True
        if log := os.environ.get("STAND_IN_LOG"):
            with open(log, "a") as file:
                print(self.program.name, self.core, file=file)
        self._check_the_dpu()
        with _cores[self.core]:
            end = time.perf_counter() + (3600 if faults.has("hang", self.program) else self._seconds())
            key = (self.program.code, *self.program.constants.values(), *(x.tobytes() for x in inputs))
            if key not in _answers:
                _answers[key] = self._simulate(dict(zip(_paired(self.get_input_tensors()), inputs)))
            time.sleep(max(0, end - time.perf_counter()))
        if _shows_counters:
            os.write(1, f"core_idx = {self.core} {self._final_counters}\n".encode())
        for name, y in zip(_paired(self.get_output_tensors()), outputs):
            y[...] = _answers[key][name]
        if faults.spoils_this_run(self.program):
            outputs[0].flat[-1] ^= 1
        return 1, 0

    def wait(self, job: tuple[int, int]) -> int:
        self.busy = False
        return 0
