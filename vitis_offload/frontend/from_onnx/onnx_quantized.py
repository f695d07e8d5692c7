"""Takes the QuantizeLinear and DequantizeLinear pairs out of an ONNX model, and notes what they rounded to."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vitis_offload.errors import OffloadError
from vitis_offload.frontend.from_onnx.onnx_node import session
from vitis_offload.graph.layer import ancestors

_DOMAINS = ("", "ai.onnx", "com.microsoft")
_ON_INTEGERS = ("QGemm", "ConvInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_OTHER_TOOLS = ("qonnx", "finn", "onnx.brevitas", "com.amd.quark", "com.vai.quantize")
_RANGES = {
    getattr(TensorProto, f"{sign}INT{bits}"): (0, 2**bits - 1) if sign else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    for sign in ("", "U")
    for bits in (4, 8, 16)
}
_NEVER_NEGATIVE = ("Relu", "Sigmoid", "HardSigmoid", "Softmax", "Abs", "Exp", "Softplus")
_KEEP_THE_SIGN_OF_ALL = ("Add", "Mul", "Concat", "Max", "Sum")
_KEEP_THE_SIGN = (
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "Resize", "Pad"),
    *("DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "SpaceToDepth"),
    *("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)
_FILLS = {"Pad": ("value",), "Resize": ("extrapolation_value",)}
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization")
_SQUASHING = ("Sigmoid", "Softmax", "Exp", "Tanh")  # which the CPU does, at the end of a model
_EIGHT_BITS = range(253, 256)  # steps from end to end; some tools leave out an end, for symmetry


@dataclass(frozen=True)
class Grid:
    """The values of a quantized activation: `steps` equal steps from `low` to `high`. With no steps, it is not even."""

    low: float = -math.inf
    high: float = math.inf
    steps: int = 0
    scale: float = 0.0
    source: str = ""  # the tensor that is rounded
    maker: str = ""  # the operator that makes it; none for the model's input

    @property
    def is_narrow(self) -> bool:
        return 0 < self.steps < _EIGHT_BITS.start

    @property
    def is_rectified(self) -> bool:
        """Whether a ReLU comes before it in the float model in any case, as it costs the DPU nothing."""
        return self.low == 0 and bool(self.maker)

    @property
    def is_the_dpus_own(self) -> bool:
        """Whether, with its fix point kept, the DPU saturates where it does."""
        return (self.is_rectified or not self.is_off_centre) and self.maker not in _SQUASHING

    @property
    def obstacle(self) -> str:
        """Why the DPU cannot have it, if it cannot."""
        if not self.steps:
            return "is not of integers with one scale"
        if self.steps not in _EIGHT_BITS:
            return f"has {self.steps + 1} levels, not 256"
        is_power_of_two = math.isclose(self.scale, 2.0 ** round(math.log2(self.scale)), rel_tol=1e-6)
        return "" if is_power_of_two else f"has the scale {self.scale:.4g}, which is not a power of two"

    @property
    def is_off_centre(self) -> bool:
        return self.low < -128.5 * self.scale or self.high > 127.5 * self.scale

    @property
    def fix(self) -> int:
        """The DPU has no zero point, so it covers a range that is off centre with steps twice as large."""
        return -round(math.log2(self.scale)) - self.is_off_centre


def refuse_other_formats(proto: Any, path: Path) -> None:
    for node in proto.graph.node:
        if node.op_type.startswith("QLinear") or node.op_type in _ON_INTEGERS or node.domain.startswith(_OTHER_TOOLS):
            raise OffloadError(
                f"{path} holds a {node.op_type}, and a quantized model must be in ONNX's own QDQ form, of float "
                "operators between QuantizeLinear and DequantizeLinear. Give the float model, or export it again: "
                "with QuantFormat.QDQ in ONNX Runtime, XINT8 in Quark, or export_onnx_qcdq in Brevitas."
            )


def _is(node: Any, op: str) -> bool:
    return node is not None and node.op_type == op and node.domain in _DOMAINS


def _given(names: Iterable[str]) -> list[str]:
    return [name for name in names if name]


def _reads(node: Any) -> list[str]:
    """A branch may read the values around it."""
    branches = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    inner = [name for graph in branches for x in graph.node for name in _reads(x)]
    return [*_given(node.input), *inner, *(output.name for graph in branches for output in graph.output)]


class _Dequantizer:
    def __init__(self, proto: Any, clamped: Collection[str]) -> None:
        self.proto, self.clamped, graph = proto, clamped, proto.graph
        self.stored = {tensor.name: tensor for tensor in graph.initializer}
        self.makers = {name: node for node in graph.node for name in node.output}
        self.constant = set(self.stored)
        ends = _given(name for node in graph.node for name in node.output)
        self.order = [name for name in self._upstream(ends) if name in self.makers]  # some tools do not sort the nodes
        for name in self.order:
            node = self.makers[name]
            if self.constant.issuperset(_reads(node)) and not node.op_type.startswith("Random"):
                self.constant.add(name)
        self.grids: dict[str, Grid] = {}
        self._count = itertools.count()

    def _upstream(self, names: Iterable[str]) -> list[str]:
        return ancestors(names, lambda name: _reads(self.makers[name]) if name in self.makers else [])

    def _nodes_for(self, names: Iterable[str]) -> list[Any]:
        nodes = (self.makers[name] for name in self._upstream(names) if name in self.makers)
        return list({id(node): node for node in nodes}.values())

    def evaluated(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        wanted = sorted(self.constant.intersection(names))
        values = {name: numpy_helper.to_array(self.stored[name]) for name in wanted if name in self.stored}
        computed = [name for name in wanted if name not in values]
        if computed:
            stored = [self.stored[name] for name in self._upstream(computed) if name in self.stored]
            outputs = list(map(helper.make_empty_tensor_value_info, computed))
            graph = helper.make_graph(self._nodes_for(computed), "constants", [], outputs, stored)
            model = helper.make_model(graph, opset_imports=self.proto.opset_import, ir_version=self.proto.ir_version)
            values |= dict(zip(computed, session(model).run(None, {})))
        return values

    def _pair(self, last: Any) -> list[Any]:
        """QuantizeLinear, perhaps a Clip to fewer bits, and this DequantizeLinear; or nothing."""
        before: Any = self.makers.get(last.input[0])
        chain: list[Any] = [self.makers.get(before.input[0]), before, last] if _is(before, "Clip") else [before, last]
        whole = _is(chain[0], "QuantizeLinear") and all(self.constant.issuperset(_given(x.input[1:])) for x in chain)
        return chain if whole else []

    def _grid(self, chain: list[Any], values: dict[str, np.ndarray]) -> Grid | None:
        """None if the pair does more than round, because its two ends disagree."""

        def operand(node: Any, index: int, default: Any) -> Any:
            return values[node.input[index]] if any(node.input[index : index + 1]) else default

        first, *clips, last = chain
        scale, zero = operand(first, 1, None), operand(first, 2, np.uint8(0))
        if (scale != operand(last, 1, None)).any() or np.any(zero != operand(last, 2, 0)) or not (scale > 0).all():
            return None
        stated = next((attribute.i for attribute in first.attribute if attribute.name == "output_dtype"), 0)
        kind = stated or helper.np_dtype_to_tensor_dtype(zero.dtype)
        if kind not in _RANGES:
            return Grid()
        low, high = _RANGES[kind]
        for clip in clips:
            low, high = max(low, int(np.max(operand(clip, 1, low)))), min(high, int(np.min(operand(clip, 2, high))))
        lowest, highest = (np.ravel((end - zero.astype(np.float64)) * scale) for end in (low, high))
        even = not np.ptp(lowest) and not np.ptp(highest)
        return Grid(float(lowest.min()), float(highest.max()), (high - low) * even, float(scale.max()))

    def _store(self, name: str, value: Any) -> str:
        self.stored[name] = numpy_helper.from_array(np.asarray(value), name)
        self.makers.pop(name, None)
        return name

    def _stand_in(self, y: str, grid: Grid, is_signed: bool) -> list[Any]:
        """Quantizers drop a ReLU or ReLU6 that saturation does for them. Under 8 bits, training relies on it too."""
        x, kind = grid.source, self.values[self.makers[y].input[1]].dtype

        def chain(*steps: tuple[Any, ...]) -> list[Any]:
            """Each step is an operator and its constants."""
            names = [x, *(f"{y} (step {at})" for at in range(1, len(steps))), y]
            nodes = []
            for (op, *numbers), source, result in zip(steps, names, names[1:]):
                stored = [self._store(f"{result} ({at})", np.array(value, kind)) for at, value in enumerate(numbers)]
                nodes.append(helper.make_node(op, [source, *stored], [result]))
            return nodes

        clamps, rectifies = grid.is_narrow or y in self.clamped, grid.low == 0
        is_relu6 = rectifies and is_signed and math.isclose(grid.high, 6, rel_tol=1e-3)
        if is_relu6 and not grid.is_narrow:
            return chain(("Clip", 0, 6))
        is_output = any(output.name == y for output in self.proto.graph.output)
        if clamps and ((rectifies and grid.is_narrow) or ((rectifies or is_output) and grid.maker in _WEIGHTED)):
            span, shift = grid.high - grid.low, [] if rectifies else [grid.low]
            # As a ReLU6, whose scales fold into its neighbours.
            steps = [*(("Add", -low) for low in shift), ("Mul", 6 / span), ("Clip", 0, 6), ("Mul", span / 6)]
            return chain(*steps, *(("Add", low) for low in shift))
        if clamps:
            return chain(("Clip", grid.low, grid.high))
        return chain(("Relu" if rectifies and is_signed else "Identity",))

    def _is_unsigned(self, node: Any, unsigned: set[str]) -> bool:
        if node.op_type == "Clip":
            return any(node.input[1:2]) and bool(np.all(self.values.get(node.input[1], -1) >= 0))
        settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "Pad" and any(node.input[2:3]):
            settings["value"] = self.values.get(node.input[2], -1)
        if settings.get("mode") == b"cubic" or any(
            np.min(settings.get(key, 0)) < 0 for key in _FILLS.get(node.op_type, ())
        ):
            return False
        operands = node.input if node.op_type in _KEEP_THE_SIGN_OF_ALL else node.input[:1]
        keeps = node.op_type in (*_KEEP_THE_SIGN_OF_ALL, *_KEEP_THE_SIGN)
        return node.op_type in _NEVER_NEGATIVE or (keeps and unsigned.issuperset(operands))

    def run(self) -> bool:
        """Changes the model, and returns whether it was quantized."""
        graph = self.proto.graph
        lasts = {name: self.makers[name] for name in self.order if _is(self.makers[name], "DequantizeLinear")}
        weights = [name for name in lasts if name in self.constant]
        pairs = {name: chain for name, last in lasts.items() if name not in weights and (chain := self._pair(last))}
        if not weights and not pairs:
            return False
        bounded = [node for node in graph.node if node.op_type in ("Clip", "Pad")]
        bounded += [node for chain in pairs.values() for node in chain]
        self.values = self.evaluated([*weights, *(name for node in bounded for name in node.input[1:])])
        unsigned: set[str] = set()
        for name in self.order:
            node = self.makers[name]
            if name in weights:
                self._store(name, self.values[name])
            elif name in pairs and (grid := self._grid(pairs[name], self.values)):
                x = pairs[name][0].input[0]
                maker = self.makers.get(x)  # the model's input has none
                self.grids[name] = grid = replace(grid, source=x, maker=maker.op_type if maker else "")
                for new in self._stand_in(name, grid, is_signed=maker is not None and x not in unsigned):
                    if maker and maker.name:  # which keeps the module's path. No two nodes may have one name
                        new.name = f"{maker.name} (rounding {next(self._count)})"
                    self.makers[new.output[0]] = new
                if grid.low >= 0 and not maker and name not in self.clamped:
                    unsigned.add(x)
                if grid.low >= 0 or x in unsigned:
                    unsigned.add(name)
            elif self._is_unsigned(node, unsigned):
                unsigned.add(name)
        outputs = [output.name for output in graph.output]
        needed = set(self._upstream(outputs))
        self.grids = {name: grid for name, grid in self.grids.items() if name in needed}
        inputs = [value for value in graph.input if value.name not in self.stored]
        stored = [tensor for name, tensor in self.stored.items() if name in needed]
        graph.CopyFrom(helper.make_graph(self._nodes_for(outputs), graph.name, inputs, graph.output, stored))
        return True


def input_grid(proto: Any, name: str) -> tuple[float, float] | None:
    """The scale and the zero point with which an input of integers is read, if it has one of each."""
    reached = {name}
    for node in (node for node in proto.graph.node if reached.intersection(node.input[:1])):
        if node.op_type in _KEEP_THE_SIGN:
            reached.update(node.output)
        elif _is(node, "DequantizeLinear"):
            values = _Dequantizer(proto, ()).evaluated(node.input[1:])
            scale, zero = (np.unique(values.get(key, 0)) for key in [*node.input, ""][1:3])
            return (float(scale[0]), float(zero[0])) if scale.size == zero.size == 1 and scale[0] > 0 else None
    return None


def dequantized(original: Any, clamped: Collection[str] = ()) -> tuple[Any, dict[str, Grid]] | None:
    """The model in float with its dequantized weights, and each activation's grid by name. None if it has neither.

    The activations that `clamped` names keep their saturation.
    """
    if not any(_is(node, "DequantizeLinear") for node in original.graph.node):
        return None
    proto = onnx.ModelProto()
    proto.CopyFrom(original)
    dequantizer = _Dequantizer(proto, clamped)
    return (proto, dequantizer.grids) if dequantizer.run() else None
