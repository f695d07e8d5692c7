"""Finds the dense layers that give a DETR's boxes."""

from __future__ import annotations

from collections import Counter

from vitis_offload.graph.source import Node, SourceGraph

_DENSE_STEPS = ("matmul", "add", "nn.relu")


def whole_positions(source: SourceGraph) -> list[Node]:
    """They end in a sigmoid that spans the photo, so one int8 step in any of them moves a box by several pixels.

    Where they only correct a box that is there already, as in RT-DETR, int8 is fine enough.
    """
    uses, found = Counter(arg for node in source.nodes() for arg in node.args), list[Node]()
    for output in source.outputs:
        if output.op != "sigmoid" or len(output.shape) != 3 or output.shape[2] != 4:
            continue
        node, steps = output.args[0], []
        while uses[node] == 1 and (node.move or node.op in _DENSE_STEPS):
            varying = [arg for arg in node.args if arg.value is None]
            if len(varying) != 1:
                break
            steps.append(node)
            node = varying[0]
        # What is left of a model with one output would have nothing to offload.
        found += steps if uses[node] > 1 and any(step.op == "matmul" for step in steps) else []
    return found
