"""Activations and batch norm, as a per-channel convolution that then folds away."""

from __future__ import annotations

import math

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.fixedpoint import LEAKY_SLOPE
from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.ops.arithmetic.conv import Conv, site_conv, unit_conv
from vitis_offload.ops.arithmetic.elementwise import Add
from vitis_offload.ops.base.patterns import Context, Layout, Placed, constant, lowers, require
from vitis_offload.ops.base.xir_reading import KEEP, Site, reads


def _activated(node: Node, context: Context, activation: Activation) -> Placed:
    layout = context.layout(node.args[0])
    return Placed(Conv.affine(context.take(node.args[0], layout), activation=activation), layout.order)


@lowers("nn.relu")
def relu(node: Node, context: Context) -> Placed:
    """Fused into the convolution or add before it, or run alone."""
    return _activated(node, context, Activation.RELU)


def is_relu(clip: Node) -> bool:
    return clip.attrs["min"] == 0 and clip.attrs["max"] in (6, math.inf)


@lowers("clip")
def relu6(node: Node, context: Context) -> Placed:
    """From 0 to 6 (ReLU6), or from 0 up. Any other clamp is a curve."""
    require(is_relu(node), "it is a clamp that ramps cannot follow", "Use ReLU or ReLU6.")
    return _activated(node, context, Activation.RELU6 if node.attrs["max"] == 6 else Activation.RELU)


def leaky(source: Layer, slopes: np.ndarray, target: Target) -> Layer:
    """x above 0, and slope * x below. The DPU has only the slope 26/256, and not on every fingerprint."""
    if not slopes.any():
        return Conv.affine(source, activation=Activation.RELU)
    if np.allclose(slopes, LEAKY_SLOPE, 1e-6, 0) and (target.conv_leaky or target.alu_leaky):
        return Conv.affine(source, activation=Activation.LEAKY)
    if slopes.max() <= 1:
        correction = Conv.affine(source, slopes - 1, activation=Activation.RELU)
    else:  # a negative factor cannot pass through the ReLU
        correction = Conv.affine(Conv.affine(source, -1, activation=Activation.RELU), 1 - slopes)
    return Add(inputs=[source, correction], shape=source.shape)


@lowers("nn.leakyrelu")
def leaky_relu(node: Node, context: Context) -> Placed:
    """Exactly, with any slope. 26/256 is free where the fingerprint has it; another is x + (1 - slope) * relu(-x)."""
    layout = context.layout(node.args[0])
    slopes = np.array([node.attrs["alpha"]])
    return Placed(leaky(context.take(node.args[0], layout), slopes, context.target), layout.order)


@lowers("nn.prelu")
def prelu(node: Node, context: Context) -> Placed:
    """As a leaky ReLU with a slope for each channel, however it is spelled."""
    layout = Layout.channels_at(node.attrs["axis"] % len(node.shape), node.shape)
    slopes = constant(node.args[1], "slopes").ravel()
    return Placed(leaky(context.take(node.args[0], layout), slopes, context.target), layout.order)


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
