"""Finds the channels of a subgraph's outputs that the CPU, or a head, only ever puts through a sigmoid."""

from __future__ import annotations

import numpy as np

from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.partitioning.partitioner import Partition, Subgraph

_ELSEWHERE = -1


def _logit_channels(partition: Partition, output: Layer) -> np.ndarray:
    """Follows each element's channel number through the CPU's rearrangements."""
    channels = np.arange(output.shape[2], dtype=np.int32)
    numbers: dict[Node, np.ndarray] = {}
    squashed, otherwise = np.zeros((2, len(channels) + 1), bool)
    for step in partition.steps:
        if isinstance(step, Subgraph):
            otherwise |= output in step.input_keys
            read = [key[0] for key in step.input_keys if not isinstance(key, Layer)]
        elif step in partition.downloads:
            layer, order = partition.downloads[step]
            if layer is output:
                held = np.broadcast_to(channels, output.shape).reshape([step.shape[axis] for axis in order])
                numbers[step] = held.transpose(np.argsort(order))
            continue
        elif step.move and step.args[0] in numbers:
            numbers[step] = step.move(numbers[step.args[0]])
            continue
        elif step.op == "concat" and any(arg in numbers for arg in step.args):
            parts = [numbers.get(arg, np.broadcast_to(np.int32(_ELSEWHERE), arg.shape)) for arg in step.args]
            numbers[step] = np.concatenate(parts, step.attrs["axis"])
            continue
        else:
            read = step.args
        for node in (node for node in read if node in numbers):
            (squashed if isinstance(step, Node) and step.op == "sigmoid" else otherwise)[numbers[node]] = True
    for at, node in enumerate(partition.source.outputs):
        if node in numbers:
            is_logit = partition.source.logits.get(at, np.zeros(node.shape, bool))
            squashed[numbers[node][is_logit]] = otherwise[numbers[node][~is_logit]] = True
    return (squashed & ~otherwise)[:_ELSEWHERE]


def logit_channels(partition: Partition, subgraph: Subgraph) -> list[np.ndarray]:
    """A mask for each of its outputs."""
    return [_logit_channels(partition, output) for output in subgraph.output_keys]
