"""The DPU of plugin.cpp: runs the file `code` on the files REG_n, in the current folder."""

import sys
from pathlib import Path

import numpy as np

from vitis_offload.dpu.program import Program
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.dpu.target import Target

files = {int(path.name[4:]): path for path in Path().glob("REG_*")}
sizes = {region: path.stat().st_size for region, path in files.items()}
simulator = Simulator(Program("plug-in", Target(int(sys.argv[1])), Path("code").read_bytes(), sizes, {}, [], []))
for region, path in files.items():
    simulator.regions[region][: sizes[region]] = np.fromfile(path, np.int8)
simulator.run({})
for region, path in files.items():
    simulator.regions[region][: sizes[region]].tofile(path)
