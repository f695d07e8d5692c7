"""The hard sigmoid, relu6(x + 3) / 6, which has an ALU mode of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.dpu.isa import HARD_SIGMOID_FACTOR, AluMode
from vitis_offload.fixedpoint import shift_round
from vitis_offload.graph.kernels import Window
from vitis_offload.graph.layer import Builder, Layer, XirForm
from vitis_offload.graph.source import Node
from vitis_offload.graph.views import fresh
from vitis_offload.ops.base.libraries import functional, relax
from vitis_offload.ops.base.patterns import Context, Placed, lowers, recognises, require
from vitis_offload.ops.base.xir_reading import KEEP, Site, reads
from vitis_offload.ops.curves.formula import OPERATORS, Operator

_FINEST_INPUT, _OUTPUT_FIX = 15, 7


def _expression(x: Any) -> Any:
    return relax.op.divide(relax.op.clip(relax.op.add(x, relax.const(3.0)), 0.0, 6.0), relax.const(6.0))


@dataclass(eq=False, repr=False, kw_only=True)
class HardSigmoid(Layer):
    """The hardware has no upper clamp but int8 saturation, so the output's fix point is at least 7."""

    @property
    def kind(self) -> str:
        return "hard sigmoid"

    @property
    def keeps_channels_apart(self) -> bool:
        return True

    @property
    def is_gate(self) -> bool:
        return True

    def with_gain(self, gain: float) -> Layer | None:
        return self if math.isclose(gain, 1, rel_tol=1e-3) else None

    def input_bounds(self) -> tuple[float, float]:
        return -3, 3

    def forward(self, *x: Any) -> Any:
        return functional.hardsigmoid(x[0])

    def reference(self, *x: np.ndarray) -> np.ndarray:
        source = self.inputs[0].fix
        whole = max(source, 0)
        values = shift_round(x[0], source - whole).astype(np.int64)
        return shift_round(np.maximum(0, HARD_SIGMOID_FACTOR * (values + (3 << whole))), 14 + whole - self.fix)

    def to_relax(self, *x: Any) -> Any:
        return _expression(x[0])

    def lower(self, builder: Builder) -> None:
        source, fix = builder.home(self.inputs[0]), self.inputs[0].fix
        if fix < 0:  # the field is unsigned; saturating on the way loses nothing, since the function is flat there
            rescaled = fresh(self.shape)
            builder.copy(source, rescaled, fix)
            source, fix = rescaled, 0
        shift = 14 + fix - self.fix
        builder.emit(
            Window(inputs=[source], output=builder.home(self), mode=AluMode.HARD_SIGMOID, operand=fix, shift=shift)
        )

    def compiled_form(self) -> XirForm:
        return XirForm("hard-sigmoid-fix", {})

    def quantized_form(self) -> XirForm:
        return XirForm("hard-sigmoid", {}, gain=6 * HARD_SIGMOID_FACTOR / 2**14)

    @classmethod
    def probes(cls, x: Layer) -> Iterator[tuple[str, str, Layer]]:
        yield "hard_sigmoid", "hard sigmoid", cls(inputs=[x], shape=x.shape, fix=_OUTPUT_FIX)

    @property
    def lowest_fix(self) -> int:
        return _OUTPUT_FIX

    def settle_fix(self) -> None:
        self.inputs[0].cap_fix(_FINEST_INPUT)
        self.cap_fix(14 + max(self.inputs[0].fix, 0))


OPERATORS["hard_sigmoid"] = Operator(lambda x: functional.hardsigmoid(x), _expression)


def hard_sigmoid_node(x: Node, origin: str) -> Node:
    return Node("hard_sigmoid", [x], x.shape, x.dtype, {}, _expression, origin)


def _sixth_of(node: Node) -> Node | None:
    return node.operand_of("divide", 6) or node.operand_of("multiply", 1 / 6)


def _clipped(node: Node | None, low: float, high: float) -> Node | None:
    return (
        node.args[0] if node and node.op == "clip" and (node.attrs["min"], node.attrs["max"]) == (low, high) else None
    )


def _ramp_of(node: Node | None) -> Node | None:
    """If the node is relu6(x + 3), then x."""
    inner = _clipped(node, 0, 6)
    return inner and inner.operand_of("add", 3)


@recognises
def _spelled_out(node: Node) -> Node | None:
    inner = _sixth_of(node)
    if x := _ramp_of(inner):
        return hard_sigmoid_node(x, node.origin)
    if inner and inner.op == "multiply":  # hard-swish: x * relu6(x + 3) / 6
        for x, gate in (inner.args, inner.args[::-1]):
            if ramped := _ramp_of(gate):
                return replace(inner, args=[x, hard_sigmoid_node(ramped, node.origin)], build=relax.op.multiply)
    shifted = _clipped(node, 0, 1)  # ONNX's form: clip(x / 6 + 0.5, 0, 1)
    scaled = shifted and shifted.operand_of("add", 0.5)
    x = scaled and _sixth_of(scaled)
    return x and hard_sigmoid_node(x, node.origin)


@lowers("hard_sigmoid")
def hard_sigmoid(node: Node, context: Context) -> Placed:
    """On the ALU."""
    layout = context.layout(node.args[0])
    return Placed(HardSigmoid(inputs=[context.take(node.args[0], layout)], shape=layout.shape), layout.order)


@reads("hard-sigmoid", takes_gain=True)
def _read(site: Site) -> Layer:
    require(site.fix >= _OUTPUT_FIX or site.op.type.endswith("-fix"), f"its fix point {site.fix} is below 7", KEEP)
    require(site.source.fix <= 20 and site.fix <= 14 + max(site.source.fix, 0), "its shifts do not fit the ALU", KEEP)
    return HardSigmoid(inputs=[site.source], shape=site.shape)
