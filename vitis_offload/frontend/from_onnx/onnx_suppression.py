"""Cuts the non-maximum suppression off an Ultralytics export that has it inside, and reads its thresholds."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from vitis_offload.errors import OffloadError
from vitis_offload.frontend.model import Suppression
from vitis_offload.graph.layer import ancestors

_SUPPRESSING = ("NonMaxSuppression", "EfficientNMS_TRT", "BatchedNMSDynamic_TRT")
_COMPARING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_PASSING_ON = ("Cast", "Identity", "Unsqueeze", "Squeeze", "Reshape")


class _Graph:
    def __init__(self, graph: Any) -> None:
        self.nodes = list(graph.node)
        self._makers = {name: node for node in self.nodes for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._constants |= {x.output[0]: x.attribute[0].t for x in self.nodes if x.op_type == "Constant"}

    def number(self, name: str) -> float | None:
        while name in self._makers and self._makers[name].op_type in _PASSING_ON:
            name = self._makers[name].input[0]
        values = numpy_helper.to_array(self._constants[name]).ravel() if name in self._constants else []
        return float(str(values[0])) if len(values) == 1 else None  # by way of text, so that 0.7 stays 0.7

    def before(self, names: list[str], start: str = "") -> set[str]:
        """The tensors that these are made from, back to `start`."""
        return set(ancestors(names, lambda x: self._makers[x].input if x in self._makers and x != start else []))

    def operators(self, name: str, start: str) -> set[str]:
        """Those on the way from `start` to the tensor. Its size is not made from a tensor's values."""

        def sources(x: str) -> list[str]:
            return (
                []
                if x == start or x not in self._makers or self._makers[x].op_type == "Shape"
                else self._makers[x].input
            )

        return {self._makers[x].op_type for x in ancestors([name], sources) if x in self._makers and x != start}

    def predictions(self) -> str | None:
        """The head's own output, which the suppression starts by transposing."""
        first = next((x for x in self.nodes if x.op_type == "ArgMax"), None)
        earlier = self.before(list(first.input)) if first else set()
        turns = [x for x in self.nodes if x.op_type == "Transpose" and x.output[0] in earlier]
        return turns[-1].input[0] if turns and list(turns[-1].attribute[0].ints) == [0, 2, 1] else None


def _thresholds(graph: _Graph, cut: str, output: Any) -> Suppression | None:
    """Rotated boxes are suppressed by plain operators, in which an overlap ends in a square root."""
    tests = [(x.input[0], graph.number(x.input[1])) for x in graph.nodes if x.op_type in _COMPARING]
    ways = [(graph.operators(name, cut), limit) for name, limit in tests if limit is not None]
    confs = [limit for way, limit in ways if "ReduceMax" in way and not way & {"Sqrt", "NonZero", "TopK"}]
    standard = [x.input for x in graph.nodes if x.op_type == "NonMaxSuppression" and len(x.input) > 3]
    overlaps = [(graph.operators(inputs[0], cut), graph.number(inputs[3])) for inputs in standard]
    overlaps += [(way, limit) for way, limit in ways if {"Sqrt", "TopK"} <= way]
    if not confs or not overlaps or (iou := overlaps[0][1]) is None:
        return None
    way, sizes = overlaps[0][0], [size.dim_value for size in output.type.tensor_type.shape.dim]
    # Early releases made corners from centres and sizes only here, by subtracting. Later ones do so in the head.
    found: Suppression = {"conf": confs[0], "iou": iou, "agnostic": "ArgMax" not in way, "corners": "Sub" not in way}
    slices = (x.input for x in graph.nodes if x.op_type == "Slice" and len(x.input) > 2)
    ends = (graph.number(x[2]) for x in slices if "NonMaxSuppression" in graph.operators(x[0], cut))
    most = (len(sizes) == 3 and sizes[1]) or next(ends, None)
    return {**found, "max_det": int(most)} if most else found


def cut_suppression(proto: Any, path: Path) -> Suppression | None:
    """Changes the model, so that its first output is the head's. None if it has no suppression."""
    settings = next((entry.value for entry in proto.metadata_props if entry.key == "args"), "")
    is_asked = re.search(r"'nms': True", settings) and any(node.op_type == "ArgMax" for node in proto.graph.node)
    if not is_asked and not any(node.op_type in _SUPPRESSING for node in proto.graph.node):
        return None
    graph, output = _Graph(proto.graph), proto.graph.output[0]
    cut = graph.predictions() if any(entry.key == "stride" for entry in proto.metadata_props) else None
    if cut is None or (found := _thresholds(graph, cut, output)) is None:
        raise OffloadError(
            f"{path} has non-maximum suppression inside, in a form that cannot be cut off. That step is ours, "
            "so export it again without: drop nms=True for Ultralytics, or --nms or --end2end for other exporters."
        )
    needed = graph.before([cut, *(other.name for other in proto.graph.output[1:])])
    for entries in (proto.graph.node, proto.graph.initializer, proto.graph.value_info):
        for at in reversed(range(len(entries))):
            if needed.isdisjoint(getattr(entries[at], "output", [entries[at].name])):
                del entries[at]
    proto.graph.node.append(onnx.helper.make_node("Cast", [cut], [output.name], to=output.type.tensor_type.elem_type))
    output.type.tensor_type.ClearField("shape")
    return found
