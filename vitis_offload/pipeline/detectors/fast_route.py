"""Finds a detector's quick way from pixels to int8, and from int8 to boxes, by trying out its compiled CPU part.

Exporters spell one head in many ways. What the CPU part does to given numbers does not depend on the spelling, and a
route is kept only if it gives what the CPU part gives on noise.
"""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from vitis_offload.bundle.detection import MOST_BOXES, Detection
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.dpu.program import Port
from vitis_offload.graph.source import Node
from vitis_offload.heads import Head
from vitis_offload.pipeline import int8_route
from vitis_offload.pipeline.detectors.grid_search import find_grids, find_programs, find_prototypes
from vitis_offload.pipeline.detectors.tracing import Untraceable
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.pipeline.int8_route import Tail
from vitis_offload.vision.detecting import Decoder, Selection

_HIGH_SCORES, _SAME_ROW, _FLOAT_ERROR = 100, 0.05, 1e-4


def _before_the_sorting(model: HostModel, head: Head, classes: int, path: Path) -> HostModel | None:
    """The model with its last table of every cell as its first output."""
    source = model.partition.source
    others = [node.shape for node in source.outputs[1:]]
    nodes = [step for step in model.partition.steps if isinstance(step, Node) and step.dtype == "float32"]
    tables = [node for node in nodes if head.class_count([node.shape, *others]) == classes]
    if not tables:
        return None
    cut = replace(model.partition, source=replace(source, outputs=[tables[-1], *source.outputs[1:]]))
    return HostModel(cut, model.names, path, model.graphs)


def _picks_the_same(detection: Detection, size: tuple[int, ...], ports: list[Port], tail: Tail) -> bool:
    """Whether the best rows of the grids are those that the model picks. Ties at the last place may fall either way."""
    generator, decoder = np.random.default_rng(3), Decoder(detection, size, ports)
    outputs = [generator.integers(-128, 128, port.shape, np.int8) for port in ports]
    for grid in detection.grids:  # few high scores, so that few tie
        field = grid.scores
        scores = outputs[field.output].reshape(-1, ports[field.output].shape[-1])[field.pixel :][: grid.cells]
        scores = scores[:, field.channel :][:, : field.count]
        scores[generator.random(scores.shape) > _HIGH_SCORES / len(detection.grids) / scores.size] = -128
    own, whole = tail(outputs), [(side, side, 0) for side in size]
    selection = Selection(float(own[0][0, :, 4].min()) + 1e-4, 1, MOST_BOXES, agnostic=detection.defaults.agnostic)
    tables = []
    for given in (own, outputs):
        found, extras = decoder.detect(given, selection, whole)
        tables.append(np.column_stack([*found.values(), extras]))
    wanted, got = tables
    same = np.isclose(wanted[:, None], got, _FLOAT_ERROR, _SAME_ROW).all(2)
    return len(wanted) == len(got) and bool(same.any(1).all())


def _find(
    detection: Detection, manifest: Manifest, head: Head, model: HostModel, inputs: list[np.ndarray]
) -> Detection:
    """With grids or programs, if they give all that the model's own outputs do."""
    ports, tail = manifest.subgraphs[-1].outputs, int8_route.tail(manifest, model, inputs)
    if head.is_traced:
        return find_programs(head, detection, ports, tail, model.partition)
    if detection.extra == "masks":
        if not (with_prototypes := find_prototypes(detection, ports, tail)):
            return detection
        detection = with_prototypes
    if not (unsorted := head.unsorted()):
        return find_grids(head, detection, ports, tail)
    with tempfile.TemporaryDirectory() as scratch:
        if not (earlier := _before_the_sorting(model, unsorted, detection.classes, Path(scratch, "unsorted.so"))):
            return detection
        every = find_grids(
            unsorted, replace(detection, head=unsorted.name), ports, int8_route.tail(manifest, earlier, inputs)
        )
    for agnostic in (False, True) if every.grids else ():  # an export may keep only each cell's best class
        found = replace(every, head=head.name, defaults=replace(detection.defaults, agnostic=agnostic))
        if _picks_the_same(found, head.size, ports, tail):
            return found
    return detection


def add(manifest: Manifest, head: Head, model: HostModel, inputs: list[np.ndarray], folder: Path) -> str:
    """Completes `manifest.detection`. Returns what stands in the way, if anything does."""
    assert manifest.detection is not None
    if not manifest.subgraphs:
        return "it has no DPU code of ours to read them from"
    try:
        found = _find(manifest.detection, manifest, head, model, inputs)
    except Untraceable as why:
        return f"its decoding cannot be done for single cells, since {why}"
    if not found.reads_int8:
        return f"what the CPU does after {manifest.subgraphs[-1].name} is not just the decoding of the head {head.name}"
    manifest.detection = found
    int8_route.add_way_there(manifest, model, folder)
    return ""
