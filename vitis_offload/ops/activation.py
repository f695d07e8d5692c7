"""Activations and batch norm. All but the hard sigmoid are a per-channel convolution, which then folds away."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.nn import functional
from tvm import relax

from vitis_offload.dpu.isa import Activation, AluMode
from vitis_offload.fixedpoint import HARD_SIGMOID_FACTOR, HARD_SIGMOID_FIX, LEAKY_SLOPE, shift_round
from vitis_offload.graph.kernels import Window
from vitis_offload.graph.layer import Builder, Layer
from vitis_offload.graph.source import Node
from vitis_offload.graph.views import fresh
from vitis_offload.ops.conv import Conv
from vitis_offload.ops.patterns import Context, Layout, Placed, Unsupported, lowers, require

_FINEST_INPUT = 15


def hard_sigmoid_expression(x: Any) -> Any:
    return relax.op.divide(relax.op.clip(relax.op.add(x, relax.const(3.0)), 0.0, 6.0), relax.const(6.0))


@dataclass(eq=False, repr=False, kw_only=True)
class HardSigmoid(Layer):
    """The hardware has no upper clamp but int8 saturation, so the output's fix point is at least 7."""

    @property
    def kind(self) -> str:
        return "hard sigmoid"

    def forward(self, *x: Any) -> Any:
        return functional.hardsigmoid(x[0])

    def reference(self, *x: np.ndarray) -> np.ndarray:
        source = self.inputs[0].fix
        whole = max(source, 0)
        values = shift_round(x[0], source - whole).astype(np.int64)
        return shift_round(np.maximum(0, HARD_SIGMOID_FACTOR * (values + (3 << whole))), 14 + whole - self.fix)

    def to_relax(self, *x: Any) -> Any:
        return hard_sigmoid_expression(x[0])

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

    def channel_links(self) -> None:
        return None

    @property
    def lowest_fix(self) -> int:
        return HARD_SIGMOID_FIX

    def settle_fix(self) -> None:
        self.inputs[0].cap_fix(_FINEST_INPUT)
        self.cap_fix(14 + max(self.inputs[0].fix, 0))


def _activated(node: Node, context: Context, activation: Activation) -> Placed:
    layout = context.layout(node.args[0])
    return Placed(Conv.affine(context.take(node.args[0], layout), activation=activation), layout.order)


@lowers("nn.relu")
def relu(node: Node, context: Context) -> Placed:
    """Fused into the convolution or add before it, or run alone."""
    return _activated(node, context, Activation.RELU)


@lowers("clip")
def relu6(node: Node, context: Context) -> Placed:
    """From 0 to 6 (ReLU6), or from 0 up."""
    low, high = node.attrs["min"], node.attrs["max"]
    require(low == 0 and high in (6, math.inf), f"it clamps to {low:g}..{high:g}, not to 0..6", "Use ReLU or ReLU6.")
    return _activated(node, context, Activation.RELU6 if high == 6 else Activation.RELU)


@lowers("nn.leakyrelu")
def leaky_relu(node: Node, context: Context) -> Placed:
    """With slope 26/256 exactly, where the fingerprint has it. After a depthwise conv, that runs on the conv engine."""
    slope = node.attrs["alpha"]
    if not (context.target.conv_leaky or context.target.alu_leaky):
        raise Unsupported("this DPU was built without leaky ReLU", "Use ReLU, or a DPU with leaky ReLU enabled.")
    way_out = "Pass --allow leaky-slope, or train with a slope of 26/256."
    require(math.isclose(slope, LEAKY_SLOPE, rel_tol=1e-6), f"slope {slope:g} is not 26/256", way_out)
    return _activated(node, context, Activation.LEAKY)


@lowers("hard_sigmoid")
def hard_sigmoid(node: Node, context: Context) -> Placed:
    """On the ALU. Hard-swish is this and a multiplication."""
    layout = context.layout(node.args[0])
    return Placed(HardSigmoid(inputs=[context.take(node.args[0], layout)], shape=layout.shape), layout.order)


@lowers("batch_norm")
def batch_norm(node: Node, context: Context) -> Placed:
    """Folded into a neighbouring convolution, or run alone as a per-channel scale."""
    layout = Layout.channels_at(node.attrs["axis"], node.shape)
    source = context.take(node.args[0], layout)
    return Placed(Conv.affine(source, node.attrs["scale"], node.attrs["shift"]), layout.order)
