"""Stands for AMD's compiler, which cannot be had: our own, behind its flags and its log lines. It always exits with 0.

The first argument says how to behave.
"""

import argparse
import json
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
for name in ("mode", "-x", "-a", "-o", "-n", "-e"):
    parser.add_argument(name)
arguments = parser.parse_args()
print("[UNILOG][INFO] Compile mode: dpu\n[UNILOG][INFO] Begin to compile...")
FAILURES = {
    "fatal": (
        "F1225 10:00:00.000000 7 Partition.cpp:1] [UNILOG][FATAL][XCOM_DATA_OUTRANGE][Data value is out of range!]"
    ),
    "check": "[UNILOG][Check Failed: shift_cut >= 0][XCOM_DATA_OUTRANGE]",
    "file": "ERROR: Unable to open file",
    "split": "[UNILOG][WARNING] xir::Op{name = conv, type = conv2d-fix} has been assigned to CPU: [kernel too large].\n"
    "[UNILOG][INFO] Total device subgraph number 5, DPU subgraph number 2",
    "silent": "",
}
if arguments.mode in FAILURES:
    print(FAILURES[arguments.mode])
    sys.exit()

from vitis_offload.dpu import xir  # noqa: E402
from vitis_offload.dpu.boards import resolve_target  # noqa: E402
from vitis_offload.xmodels.compile_file import compile_xmodel  # noqa: E402

graph = xir.read(arguments.x)
if arguments.mode == "wrong":
    next(op for op in graph.ops.values() if op.type == "relu").type = "relu6"
    next(op for op in graph.ops.values() if op.name.endswith("weights_fix")).attrs["fix_point"] -= 3
extra = json.loads(arguments.e)["output_ops"].split(",") if arguments.e else []
graph = xir.parse(compile_xmodel(graph, resolve_target(arguments.a), extra).data)
# AMD's compiler keeps neither the order of the tensors nor their exact names.
graph.dpu_subgraphs()[0].children.reverse()
for op in graph.ops.values():
    op.tensor.name += "(TransferMatMulToConv2d)" * (op.type == "download")
Path(arguments.o).mkdir(exist_ok=True)
Path(arguments.o, f"{arguments.n}.xmodel").write_bytes(xir.serialize(graph))
print("[UNILOG][INFO] Total device subgraph number 3, DPU subgraph number 1\n[UNILOG][INFO] Compile done.")
