"""Activations and batch norm, as a per-channel convolution that then folds away."""

from __future__ import annotations

import math

from vitis_offload.dpu.isa import Activation
from vitis_offload.fixedpoint import LEAKY_SLOPE
from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.ops.conv import Conv, site_conv, unit_conv
from vitis_offload.ops.elementwise import Add
from vitis_offload.ops.patterns import Context, Layout, Placed, Unsupported, lowers, require
from vitis_offload.ops.xir_reading import KEEP, Site, reads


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


@lowers("batch_norm")
def batch_norm(node: Node, context: Context) -> Placed:
    """Folded into a neighbouring convolution, or run alone as a per-channel scale."""
    layout = Layout.channels_at(node.attrs["axis"], node.shape)
    source = context.take(node.args[0], layout)
    return Placed(Conv.affine(source, node.attrs["scale"], node.attrs["shift"]), layout.order)


@reads("scale")
def _read_scale(site: Site) -> Layer:
    rank = len(site.input_dims)
    require(site.attrs.get("axis", -1) % rank == rank - 1, "it does not scale the channels", KEEP)
    weights, fix = site.required_parameter(site.op.args["scale"][0])
    return site_conv(site, site.source, weights.reshape(-1, 1, 1, 1), fix, groups=weights.size)


@reads("relu", "relu6", "leaky-relu")
def _read_activation(site: Site) -> Layer:
    if site.activation == Activation.RELU:
        return Add(inputs=[site.source], shape=site.shape, relu=True)
    return unit_conv(Conv.affine(site.source, activation=site.activation))
