"""A shorter CPU part for `predict`: it starts from int8 where pixels can be looked up, and may end in a mask."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.cpu.schedules import best_classes
from vitis_offload.graph.layer import Layer, ancestors
from vitis_offload.graph.source import Node
from vitis_offload.media.preprocess import image_size, takes_images
from vitis_offload.ops.curves.formula import OPERATORS
from vitis_offload.partitioning.module import Entry
from vitis_offload.partitioning.partitioner import Partition, Subgraph
from vitis_offload.pipeline.execution import HostModel

_LEAST_PIXELS = 512  # for each level to be tried twice


def _feeding(partition: Partition, nodes: list[Node]) -> list[Node]:
    """These, and the CPU's values that they are made from."""
    return ancestors(nodes, lambda node: [] if node in partition.downloads else node.args)


def starts_with_pixels(partition: Partition) -> bool:
    """Whether nothing but the first subgraph's one input comes from the picture, and that value by value."""
    (first, *others), (picture, *more) = partition.subgraphs, partition.source.inputs
    size, read = image_size(picture.shape), [key for sub in others for key in sub.input_keys]
    if more or [x.shape for x in first.graph.inputs] != [(*size, 3)] or math.prod(size) < _LEAST_PIXELS:
        return False
    before = _feeding(partition, [key[0] for key in first.input_keys if not isinstance(key, Layer)])
    after = _feeding(partition, [*partition.source.outputs, *(x[0] for x in read if not isinstance(x, Layer))])
    shared = any(key in first.input_keys for key in read)
    return picture not in after and not shared and all(x.move or x.op in OPERATORS or not x.args for x in before)


def _to_classes(partition: Partition, class_axis: int) -> Partition | None:
    """None unless the model's own outputs could be had again from the last subgraph's alone."""
    scores, last = partition.source.outputs[0], partition.subgraphs[-1]
    sources = [x for x in _feeding(partition, partition.source.outputs) if x in partition.downloads or x.op == "input"]
    if not all(x in partition.downloads and partition.downloads[x][0] in last.output_keys for x in sources):
        return None
    if scores.dtype != "float32" or scores.shape[class_axis] < 2:
        return None
    shape = tuple(size for axis, size in enumerate(scores.shape) if axis != class_axis)
    while scores in partition.cpu_ops and "softmax" in scores.op and scores.attrs["axis"] % 4 == class_axis:
        scores = scores.args[0]
    resizes = scores in partition.cpu_ops and scores.op == "resize" and class_axis == 1
    places = (scores.attrs["rows"], scores.attrs["columns"]) if resizes else None
    classes = Node("classes", scores.args[:1] if resizes else [scores], shape, "uint8")
    classes.build = lambda x: best_classes(x, class_axis, places)
    steps: list[Node | Subgraph] = [*partition.steps, classes]
    return replace(partition, steps=steps, source=replace(partition.source, outputs=[classes]))


def entry(manifest: Manifest, partition: Partition) -> Entry | None:
    """None where it would only repeat `main`."""
    spec, *others = manifest.inputs
    if (
        others
        or not takes_images(spec.shape)
        or spec.shape[0] > 1
        or spec.dtype != "float32"
        or not partition.subgraphs
    ):
        return None
    shorter = _to_classes(partition, 3 if manifest.channels_last else 1) if manifest.task == "segment" else None
    from_int8 = starts_with_pixels(partition)
    return Entry(shorter or partition, from_int8) if shorter or from_int8 else None


def input_table(manifest: Manifest, model: HostModel) -> list[list[int]]:
    """Empty unless all that the CPU does before the first subgraph is to map each pixel's value."""
    steps, first, size = manifest.preprocessing, manifest.subgraphs[0], image_size(manifest.inputs[0].shape)
    if [port.shape for port in first.inputs] != [(1, *size, 3)] or math.prod(size) < _LEAST_PIXELS:
        return []
    received: list[np.ndarray] = []

    def receive(inputs: list[np.ndarray]) -> list[np.ndarray]:
        received.append(inputs[0].copy())
        return []

    generator = np.random.default_rng(0)
    levels = np.stack([generator.permutation(math.prod(size)) for _ in range(3)]).astype(np.uint8)  # each, many times
    pixels = levels.T.reshape(*size, 3)
    x = steps.normalised(pixels[:, :, ::-1] if steps.bgr else pixels, manifest.inputs[0].shape)
    model.bound({**dict.fromkeys(model.graphs, lambda _: []), first.name: receive})([x])
    table, got = np.zeros((3, 256), np.int8), received[0].reshape(-1, 3).T
    np.put_along_axis(table, levels, got, 1)
    return table.tolist() if np.array_equal(np.take_along_axis(table, levels, 1), got) else []
