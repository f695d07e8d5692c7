#!/usr/bin/env python
"""Our programs against AMD's, and against the floor, on both cycle rulers. Nothing here is measured on a board.

Each AMD-compiled file is compiled again for its own fingerprint, and must give the same bytes on the simulator.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vitis_offload.codegen import compile_graph
from vitis_offload.dpu import timing, xir, xmodel
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer
from vitis_offload.ops import Conv
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.options import Options
from vitis_offload.progress import Progress
from vitis_offload.quantize.fitting.rounding import shape_only
from vitis_offload.xmodels.compile_file import compile_xmodel
from vitis_offload.xmodels.retarget import read_back

DATA = Path(os.environ.get("OFFLOAD_TEST_DATA", Path(__file__).parents[2] / "shared"))
LEAST_CYCLES = 100_000  # for a file to count in the mean
OUTLIER = "zerodce"
MODELS = (
    ("deeplabv3_resnet101", 224),
    ("deeplabv3_resnet101", 520),
    ("resnet50", 224),
    ("mobilenet_v2", 224),
    ("yolov8n_320.onnx", None),
    ("espcn_x3.onnx", None),
)


def floor(multiplications: int, target: Target) -> int:
    """Cycles with every multiplier of the conv engine always busy."""
    return multiplications // (target.rows * target.channels**2)


def needed(layer: Layer) -> int:
    """Its multiplications, less those by padding, which our programs skip."""
    share = 1.0
    if isinstance(layer, Conv) and layer.upsample == (1, 1):
        for axis in range(2):
            starts = np.arange(layer.shape[axis]) * layer.stride[axis] - layer.pad[axis]
            taps = starts[:, None] + np.arange(layer.size[axis]) * layer.dilation[axis]
            share *= np.mean((taps >= 0) & (taps < layer.input_size[axis]))
    return round(layer.multiplications * share)


def cycles(programs: Iterable[Program]) -> np.ndarray:
    """On the yardstick, and on the cautious ruler."""
    return np.sum([timing.cycles_on_both(program.instructions, program.target) for program in programs], 0)


def against_amd(keep: Path | None) -> None:
    print("| file | yardstick | AMD's | ratio | cautious | AMD's | ratio | floor |\n|---|" + "--:|" * 7)
    families: dict[str, list[np.ndarray]] = {}
    worst = np.zeros(2)
    for path in sorted((DATA / "xmodels" / "compiled").glob("*.xmodel")):
        graph = xir.read(path)
        programs = {program.name: program for program in xmodel.read_programs(graph)}
        target = next(iter(programs.values())).target
        work = sum(read_back(graph, s, programs[s.name], target)[0].multiplications for s in graph.dpu_subgraphs())
        data = compile_xmodel(graph, target).data
        if keep:
            (keep / path.name).write_bytes(data)
        ours, theirs = cycles(xmodel.read_programs(xir.parse(data))), cycles(programs.values())
        cells = " | ".join(f"{own:,} | {other:,} | {own / other:.2f}" for own, other in zip(ours, theirs))
        print(f"| {path.stem} | {cells} | {floor(work, target):,} |", flush=True)
        worst = np.maximum(worst, ours / theirs)
        if theirs[0] >= LEAST_CYCLES and path.stem != OUTLIER:
            families.setdefault(path.stem.split("_b")[0], []).append(ours / theirs)  # the YOLOX sizes count as one
    mean = np.exp(np.mean([np.log(ratios).mean(0) for ratios in families.values()], 0))
    print(f"\nGeometric means without {OUTLIER}: {mean.round(3)}. Worst: {worst.round(3)}.\n")


def own_models() -> None:
    """These are compiled without calibration, which would change only the number of ramps in an activation."""
    target = resolve_target("zcu104")
    print("| model, B4096 at 300 MHz | yardstick | cautious | floor |\n|---|--:|--:|--:|")
    for name, size in MODELS:
        spec, shapes, weights = (
            (name, [(1, 3, size, size)], "random") if size else (DATA / "trained" / name, None, None)
        )
        subgraphs = Analysis(spec, shapes, Options(target, weights), Progress()).partition.subgraphs
        both = cycles(compile_graph(shape_only(subgraph.graph), target).program for subgraph in subgraphs)
        least = floor(sum(needed(layer) for subgraph in subgraphs for layer in subgraph.graph.layers), target)
        cells = " | ".join(f"{target.milliseconds(count):.2f}" for count in (*both, least))
        print(f"| {f'{name}, {size}x{size}' if size else Path(name).stem} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("files", "models"))
    parser.add_argument("--keep", type=Path, help="an existing folder for the recompiled files")
    arguments = parser.parse_args()
    if arguments.only != "models":
        against_amd(arguments.keep)
    if arguments.only != "files":
        own_models()
