"""Finds a detector's quick way from pixels to int8, and from int8 to boxes, by trying out its compiled CPU part.

Exporters spell one head in many ways. What the CPU part does to given numbers does not depend on the spelling, and a
route is kept only if it gives what the CPU part gives on noise.
"""

from __future__ import annotations

import math
import platform
from dataclasses import replace
from pathlib import Path

import numpy as np

from vitis_offload.bundle.contents import cut_library
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.cpu import library
from vitis_offload.dpu.program import Port
from vitis_offload.heads import Head
from vitis_offload.pipeline.detectors.grid_search import find_grids
from vitis_offload.pipeline.execution import Function, HostModel
from vitis_offload.runtime import machine


def _answering(ports: list[Port]) -> Function:
    """With new noise each time, so that whatever depends on these ports shows."""
    generator = np.random.default_rng(0)
    return lambda _: [generator.integers(-128, 128, port.shape, np.int8) for port in ports]


def _input_table(manifest: Manifest, model: HostModel, size: tuple[int, ...]) -> list[list[int]]:
    """Empty unless all that the CPU does before the one subgraph is to map each pixel's value."""
    steps, (subgraph, *others) = manifest.preprocessing, manifest.subgraphs
    if others or [port.shape for port in subgraph.inputs] != [(1, *size, 3)] or math.prod(size) < 512:
        return []
    received: list[np.ndarray] = []

    def receive(inputs: list[np.ndarray]) -> list[np.ndarray]:
        received.append(inputs[0].reshape(-1, 3).T.copy())
        return _answering(subgraph.outputs)(inputs)

    generator = np.random.default_rng(0)
    levels = np.stack([generator.permutation(math.prod(size)) for _ in range(3)]).astype(np.uint8)  # each, many times
    pixels = levels.T.reshape(*size, 3)
    model.bound({subgraph.name: receive})(
        [steps.normalised(pixels[:, :, ::-1] if steps.bgr else pixels, manifest.inputs[0].shape)]
    )
    table = np.zeros((3, 256), np.int8)
    np.put_along_axis(table, levels, received[0], 1)
    return table.tolist() if np.array_equal(np.take_along_axis(table, levels, 1), received[0]) else []


def _write_cut_libraries(model: HostModel, folder: Path) -> None:
    partition = model.partition
    last = partition.subgraphs[-1]
    # A function must return something. The runtime takes the int8 outputs from the subgraph's handler instead.
    smallest = min(last.output_keys, key=lambda layer: math.prod(layer.shape))
    steps = partition.steps[: next(at for at, step in enumerate(partition.steps) if step is last) + 1]
    cut = replace(partition, steps=steps, source=replace(partition.source, outputs=[smallest]))  # type: ignore[list-item]
    compiled = HostModel(cut, model.names, folder / cut_library(platform.machine()), model.graphs)
    if not machine.is_arm():
        library.write_library(compiled.lowered, library.BOARD, folder / cut_library("aarch64"))


def add(manifest: Manifest, head: Head, model: HostModel, inputs: list[np.ndarray], folder: Path) -> str:
    """Completes `manifest.detection`. Returns what stands in the way, if anything does."""
    assert manifest.detection is not None
    if not manifest.subgraphs:
        return "it has no DPU code of ours to read them from"
    last = manifest.subgraphs[-1]
    answer: list[np.ndarray] = []
    functions = {subgraph.name: _answering(subgraph.outputs) for subgraph in manifest.subgraphs}
    run = model.bound({**functions, last.name: lambda _: answer})

    def tail(outputs: list[np.ndarray]) -> list[np.ndarray]:
        answer[:] = outputs
        return run(inputs)

    manifest.detection.grids = find_grids(head, manifest.detection, last.outputs, tail)
    if not manifest.detection.grids:
        return f"what the CPU does after {last.name} is not just the usual decoding of the head {head.name}"
    manifest.input_table = _input_table(manifest, model, head.size)
    if not manifest.input_table:
        _write_cut_libraries(model, folder)
    return ""
