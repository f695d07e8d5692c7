"""For tasks that read the last subgraph's int8 outputs, so that what the CPU does after it need not run."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.cpu import library
from vitis_offload.dpu.program import Port
from vitis_offload.partitioning.module import Entry
from vitis_offload.partitioning.partitioner import Partition
from vitis_offload.pipeline.execution import Function, HostModel
from vitis_offload.pipeline.frame_route import input_table, starts_with_pixels
from vitis_offload.runtime import machine

Tail = Callable[[list[np.ndarray]], list[np.ndarray]]


def _answering(ports: list[Port]) -> Function:
    """With new noise each time, so that whatever depends on these ports shows."""
    generator = np.random.default_rng(0)
    return lambda _: [generator.integers(-128, 128, port.shape, np.int8) for port in ports]


def _up_to_the_ports(partition: Partition) -> Partition:
    last = partition.subgraphs[-1]
    # A function must return something. The runtime takes the int8 outputs from the subgraph's handler instead.
    smallest = min(last.output_keys, key=lambda layer: math.prod(layer.shape))
    steps = partition.steps[: next(at for at, step in enumerate(partition.steps) if step is last) + 1]
    return replace(partition, steps=steps, source=replace(partition.source, outputs=[smallest]))  # type: ignore[list-item]


def tail(manifest: Manifest, model: HostModel, inputs: list[np.ndarray]) -> Tail:
    """From the last subgraph's int8 outputs to the model's own."""
    answer: list[np.ndarray] = []
    functions = {subgraph.name: _answering(subgraph.outputs) for subgraph in manifest.subgraphs}
    run = model.bound({**functions, manifest.subgraphs[-1].name: lambda _: answer})

    def from_int8(outputs: list[np.ndarray]) -> list[np.ndarray]:
        answer[:] = outputs
        return run(inputs)

    return from_int8


def add_way_there(manifest: Manifest, model: HostModel, folder: Path) -> None:
    """From a frame to those outputs: by a table of pixels alone, or else by a function `frame` that ends at them."""
    partition, is_alone = model.partition, len(manifest.subgraphs) == 1
    manifest.input_table = input_table(manifest, model) if is_alone or starts_with_pixels(partition) else []
    if is_alone and manifest.input_table:
        return
    manifest.frame_gives, entry = "ports", Entry(_up_to_the_ports(partition), bool(manifest.input_table))
    model.path.unlink()  # it is loaded, so it must not be written over
    compiled = HostModel(partition, model.names, model.path, model.graphs, entry)
    if not machine.is_arm():
        library.write_library(compiled.lowered, library.BOARD, folder / "cpu" / "aarch64.so")
