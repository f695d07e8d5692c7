#!/usr/bin/env python
"""The Cortex-A53's time for the kernels that read a subgraph's output in place, beside what the estimates charge.

Each kernel runs under qemu, and llvm-mca counts the cycles of the instructions that ran. It knows nothing of caches.
Exits with 1 if partitioning/cost.py charges less than 1.5 times that count. Needs Debian's llvm and qemu-user.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tvm
from frame_cost import counted_cycles
from torch import nn
from torch.nn import functional

from vitis_offload.cpu import library
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.partitioning import cost
from vitis_offload.partitioning.module import cpu_module
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.options import Options
from vitis_offload.progress import Progress
from vitis_offload.vision_core import linking

MAP, QUERIES = (1, 3, 32, 32), 32
_TENSOR_POINTER = 7  # among the kinds of argument that a kernel takes
_ALLOCATOR = """
.globl __TVMBackendAllocWorkspace, __TVMBackendFreeWorkspace
.balign 8
__TVMBackendAllocWorkspace: .quad allocate
__TVMBackendFreeWorkspace: .quad free
unused: .quad heap
.balign 64
heap: .space 1 << 16
.text
allocate: ldr x1, =unused; ldr x0, [x1]; add x2, x0, x2; str x2, [x1]; ret
free: mov w0, 0; ret
"""


def attention(y: Any, where: Any, heads: int, scales: int, points: int) -> Any:
    given = where[: QUERIES * heads * scales * points * 3].view(3, QUERIES, heads, scales, points)
    grids, weights = torch.stack([given[0], given[1]], 4).transpose(0, 1), given[2].transpose(0, 1).flatten(2)
    maps = y.view(heads, -1, 32, 32)[:, :, :30].chunk(scales, 2)
    found = [functional.grid_sample(x, grids[:, :, at], align_corners=False) for at, x in enumerate(maps)]
    return (torch.cat(found, 3) * weights[:, None]).sum(3)


def sample(y: Any, where: Any, channels: int, **options: str) -> Any:
    return functional.grid_sample(y[:, :channels], where[:256].view(1, 8, 16, 2), align_corners=False, **options)


def code(_: Any, where: Any) -> Any:
    angles = where[:64, None] * torch.linspace(0, 6, 64)
    return torch.stack([angles.sin(), angles.cos()], 2)


CASES: dict[str, Callable[..., Any]] = {
    "attention: 32 channels, 12 points": partial(attention, heads=2, scales=3, points=4),
    "attention: 16 channels, 2 points": partial(attention, heads=4, scales=1, points=2),
    "bilinear: 64 channels": partial(sample, channels=64),
    "bilinear: 3 channels": partial(sample, channels=3),
    "nearest": partial(sample, channels=4, mode="nearest"),
    "planes": lambda y, where: sample(y[:, ::2], where, 4),
    "reflected": partial(sample, channels=4, padding_mode="reflection"),
    "rows": lambda y, where: y.flatten(2).transpose(1, 2)[:, where[:64].long()],
    "elements": lambda y, where: y.gather(2, where[:1024].view(1, 8, 8, 16).abs().long()),
    "top 36 of 1024": lambda y, _: y[:, 0].flatten(1).topk(36)[1],
    "top 300 of 576": lambda y, _: y[:, 0, :18].flatten(1).topk(300)[1],
    "top 1 of 64": lambda y, _: y[:, :, :2].topk(1, 1)[1],
    "position code": code,
}


class _Reading(nn.Module):
    def __init__(self, read: Callable[..., Any]) -> None:
        super().__init__()
        self.read, self.conv = read, nn.Conv2d(3, 64, 1)

    def forward(self, x: Any, where: Any) -> Any:
        return self.read(self.conv(x), where)


def kernel_and_charge(read: Callable[..., Any]) -> tuple[Any, float]:
    """For a port whose channels have scales of their own, which is the slower kind."""
    analysis = Analysis(_Reading(read).eval(), [MAP, (4096,)], Options(resolve_target("kv260")), Progress())
    partition, graphs = analysis.partition, {sub.name: sub.graph for sub in analysis.partition.subgraphs}
    for port in (port for graph in graphs.values() for port in graph.outputs):
        port.fix, port.scale = 4, np.full(port.shape[2], 0.7)
    module = library.lower(cpu_module(partition, analysis.imported.input_names, graphs))
    (kernel,) = (f for name, f in module.functions_items() if re.search("_in_place|position_code", name.name_hint))
    ours = [x for x in partition.cpu_ops if x in partition.readings or x.op == "position_code"]
    return kernel, sum(partition.milliseconds[node] for node in ours)


def caller(kernel: Any, folder: Path) -> str:
    """A program in assembly that calls the kernel once, on noise."""
    generator, arguments, data = np.random.default_rng(0), [], []
    for at, parameter in enumerate(kernel.params):
        shape, dtype = [int(size) for size in parameter.shape], np.dtype(str(parameter.dtype))
        (generator.uniform(-1, 1, shape) * (1 if dtype.kind == "f" else 127)).astype(dtype).tofile(folder / f"{at}.bin")
        steps = np.cumprod([1, *shape[:0:-1]])[::-1].tolist()
        arguments += [f".quad {_TENSOR_POINTER}, tensor{at}"]
        data += [f'.balign 64\nvalues{at}: .incbin "{folder}/{at}.bin"\n.balign 8']
        data += [f"shape{at}: .quad {', '.join(map(str, shape))}\nsteps{at}: .quad {', '.join(map(str, steps))}"]
        data += [f"tensor{at}: .quad values{at}\n.word 1, 0, {len(shape)}"]
        data += [f".byte {2 * (dtype.kind == 'f')}, {8 * dtype.itemsize}, 1, 0\n.quad shape{at}, steps{at}, 0"]
    calling = ["ldr x1, =arguments", f"mov w2, {len(arguments)}", "ldr x3, =result", "bl __tvm_ffi_kernel"]
    ending = ["mov w8, 93", "svc 0"]  # exits with the kernel's status
    tables = [".data", ".balign 8", "result: .quad 0, 0", "arguments:", *arguments, *data]
    return "\n".join([".globl _start", "_start:", *calling, *ending, *tables, _ALLOCATOR])


def traced_cycles(kernel: Any) -> float:
    with tempfile.TemporaryDirectory() as work:

        def run(*words: str) -> str:
            return subprocess.run(words, cwd=work, capture_output=True, text=True, check=True).stdout

        module = tvm.IRModule({"kernel": kernel.with_attr("global_symbol", "kernel")})
        tvm.tirx.build(module, tvm.target.Target(library.BOARD)).write_to_file(f"{work}/kernel.o")
        Path(work, "caller.s").write_text(caller(kernel, Path(work)))
        run("llvm-mc", "-triple=aarch64", "-filetype=obj", "caller.s", "-o", "caller.o")
        link = [word for word in linking("aarch64") if word != "-shared"]
        run(*link, "--unresolved-symbols=ignore-all", "caller.o", "kernel.o", "-o", "program")
        run("qemu-aarch64", "-singlestep", "-d", "exec,nochain", "-D", "trace", "program")
        listing = run("llvm-objdump", "-d", "--no-show-raw-insn", "program")
        places = re.findall(r"\[\w+/(\w+)/", Path(work, "trace").read_text())
    text = {int(at, 16): line for at, line in re.findall(r"^ +(\w+):\s+(.*?)(?://.*)?$", listing, re.M)}
    lines = (re.sub(r"0x\w+ <.*>", ".LBB0", text[int(at, 16)]) for at in places)
    return counted_cycles([".LBB0:", *(line for line in lines if not re.match(r"bl|svc|ret", line))], 1)


def main() -> None:
    undercharged = False
    for name, read in CASES.items():
        if sys.argv[1:] and not name.startswith(tuple(sys.argv[1:])):
            continue
        kernel, charged = kernel_and_charge(read)
        cycles = traced_cycles(kernel)
        needed = cycles * cost.NS_PER_CYCLE / 1e6
        print(f"{name:<36}{cycles:9.0f} cycles {1000 * needed:8.1f} µs, charged {1000 * charged:8.1f}", flush=True)
        undercharged |= needed > charged
    sys.exit(undercharged)


if __name__ == "__main__":
    main()
