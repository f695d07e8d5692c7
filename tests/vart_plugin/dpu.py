"""The DPU of plugin.cpp, with the stand-in's faults. A request names a folder with the files `code` and REG_n."""

import contextlib
import functools
import hashlib
import os
import sys
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[2] / "board/stand_in"))
import faults

from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target
from vitis_offload.graph.views import INPUTS, OUTPUTS
from vitis_offload.runtime.board import dpu_facts

answers = {}


@functools.cache
def loaded(folder, fingerprint, name):
    files = {int(path.name[-1]): path for path in Path(folder).glob("*REG_*")}
    sizes = {region: path.stat().st_size for region, path in files.items()}
    constants = {region: path.read_bytes() for region, path in files.items() if path.name.startswith("CONST")}
    program = Program(name, Target(int(fingerprint)), Path(folder, "code").read_bytes(), sizes, constants, [], [])
    return program, files, hashlib.sha256(b"".join([program.code, *constants.values()])).digest()


def run(program, files, identity):
    """Returns what VART would abort with."""
    if log := os.environ.get("STAND_IN_LOG"):
        with open(log, "a") as file:
            print(program.name, file=file)
    if faults.is_hung():
        return "Check failed: exec_buf_result == 0 (-1 vs. 0) cannot execute buffer"
    if faults.has("freeze", program):
        return "freeze"
    if faults.times_out(program) or faults.has("hang", program):
        time.sleep(dpu_facts.timeout_seconds() + 8 * faults.has("hang", program))
        return "dpu timeout! core_idx = 0  LSTART 7  LEND 7  CSTART 1  CEND 1"
    given = files[INPUTS].read_bytes()
    if (identity, given) not in answers:
        dpu = faults.FaultyDpu(program)
        dpu.regions[INPUTS][: len(given)] = np.frombuffer(given, np.int8)
        dpu.run({})
        answers[identity, given] = dpu.regions[OUTPUTS][: program.region_sizes[OUTPUTS]]
    (answers[identity, given] ^ np.int8(faults.spoils_this_run(program))).tofile(files[OUTPUTS])
    return ""


with contextlib.suppress(ConnectionError):  # the program may end first
    for request in sys.stdin:
        os.write(1, f"{run(*loaded(*request.split()))}\n".encode())
