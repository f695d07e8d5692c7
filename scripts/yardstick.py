#!/usr/bin/env python
"""Our programs against AMD's, and against the floor, on the cycle yardstick. Nothing here is measured on a board.

Each AMD-compiled file is compiled again for its own fingerprint, and must give the same bytes on the simulator.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from statistics import geometric_mean

from vitis_offload.codegen import compile_graph
from vitis_offload.dpu import timing, xir, xmodel
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.target import Target
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.options import Options
from vitis_offload.progress import Progress
from vitis_offload.quantize.rounding import shape_only
from vitis_offload.xmodels.compile_file import compile_xmodel
from vitis_offload.xmodels.retarget import read_back

DATA = Path(os.environ.get("OFFLOAD_TEST_DATA", Path(__file__).parents[2] / "shared"))
LEAST_CYCLES = 100_000  # for a file to count in the mean
MODELS = (("deeplabv3_resnet101", 224), ("deeplabv3_resnet101", 520), ("resnet50", 224), ("mobilenet_v2", 224))


def floor(multiplications: int, target: Target) -> int:
    """Cycles with every multiplier of the conv engine always busy."""
    return multiplications // (target.rows * target.channels**2)


def against_amd(keep: Path | None) -> None:
    print("| file | ours | AMD's | ratio | floor |\n|---|--:|--:|--:|--:|")
    ratios: dict[str, list[float]] = {}
    for path in sorted((DATA / "xmodels" / "compiled").glob("*.xmodel")):
        graph = xir.read(path)
        programs = {program.name: program for program in xmodel.read_programs(graph)}
        target = next(iter(programs.values())).target
        theirs = sum(timing.timeline(program.instructions, target).cycles for program in programs.values())
        work = sum(read_back(graph, s, programs[s.name], target)[0].multiplications for s in graph.dpu_subgraphs())
        result = compile_xmodel(graph, target)
        if keep:
            (keep / path.name).write_bytes(result.data)
        ours = sum(subgraph["yardstick_cycles"] for subgraph in result.subgraphs)
        print(f"| {path.stem} | {ours:,} | {theirs:,} | {ours / theirs:.2f} | {floor(work, target):,} |", flush=True)
        if theirs >= LEAST_CYCLES:
            ratios.setdefault(path.stem.split("_b")[0], []).append(ours / theirs)  # the YOLOX sizes count as one
    print(
        f"\nGeometric mean: {geometric_mean(map(geometric_mean, ratios.values())):.2f}. Worst: "
        f"{max(map(max, ratios.values())):.2f}.\n"
    )


def own_models() -> None:
    """The schedule does not depend on the weights' values, so these are compiled without calibration."""
    target = resolve_target("zcu104")
    print("| model, B4096 at 300 MHz | ms | floor |\n|---|--:|--:|")
    for name, size in MODELS:
        (subgraph,) = Analysis(name, [(1, 3, size, size)], Options(target, "random"), Progress()).partition.subgraphs
        cycles = timing.timeline(compile_graph(shape_only(subgraph.graph), target).program.instructions, target).cycles
        least = target.milliseconds(floor(subgraph.graph.multiplications, target))
        print(f"| {name}, {size}x{size} | {target.milliseconds(cycles):.2f} | {least:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("files", "models"))
    parser.add_argument("--keep", type=Path, help="an existing folder for the recompiled files")
    arguments = parser.parse_args()
    if arguments.only != "models":
        against_amd(arguments.keep)
    if arguments.only != "files":
        own_models()
