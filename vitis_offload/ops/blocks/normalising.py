"""Reads layer, RMS, group and instance norms, as operators or spelled out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.ops.arithmetic.conv import Conv
from vitis_offload.ops.arithmetic.elementwise import Add, Mul
from vitis_offload.ops.arithmetic.pool import mean_of_map
from vitis_offload.ops.base.leaves import Constant
from vitis_offload.ops.base.patterns import Context, Layout, Placed, Unsupported, constant, lowers
from vitis_offload.ops.base.tracing import positions
from vitis_offload.ops.blocks.norm import Norm
from vitis_offload.ops.blocks.own_channels import channels_of
from vitis_offload.ops.moving.movement import Reshape, Select

_ODD_SETS = Unsupported(
    "it normalises neither each pixel's channels, nor groups of channels over all pixels", "Use a batch of 1."
)


@dataclass(eq=False, repr=False, kw_only=True)
class Centring(Conv):
    """Takes each pixel's mean off it. It folds into a neighbour if it can, and otherwise becomes `in_steps`."""

    @staticmethod
    def of(x: Layer) -> Centring:
        count = x.shape[2]
        weights = (np.eye(count, dtype=np.float32) - np.float32(1 / count))[:, None, None]
        return Centring(inputs=[x], shape=x.shape, weights=weights, bias=np.zeros(count, np.float32))

    def in_steps(self) -> Layer:
        """In int8, weights of 1 would leave nothing of those of 1 / channels."""
        (x,), count = self.inputs, self.shape[2]
        weights, bias = np.full((1, 1, 1, count), -1 / count, np.float32), np.zeros(1, np.float32)
        mean = Conv(inputs=[x], shape=(*x.shape[:2], 1), weights=weights, bias=bias, origin=self.origin)
        spread = Select(inputs=[mean], shape=x.shape, channels=np.zeros(count, np.int64), origin=self.origin)
        return Add(inputs=[x, spread], shape=x.shape, origin=self.origin)


def _less_group_means(x: Layer, groups: int, context: Context) -> Layer:
    count, mean = x.shape[2], mean_of_map(x, context)
    weights = np.full((count, 1, 1, count // groups), -groups / count, np.float32)
    minus = Conv(inputs=[mean], shape=mean.shape, weights=weights, bias=np.zeros(count, np.float32), groups=groups)
    return Add(inputs=[x, minus], shape=x.shape)


def _groups(layer: Layer, sets: np.ndarray) -> int | None:
    """How many there are, if each set is all pixels of some neighbouring channels, and they cover the layer."""
    channels = layer.shape[2]
    if sets.size != math.prod(layer.shape) or channels % len(sets):
        return None
    group = sets % channels // (channels // len(sets))
    once = np.bincount(sets.ravel()).max() == 1
    return len(sets) if once and (group == group[:, :1]).all() else None


def _with_constant(x: Layer, index: np.ndarray, value: np.ndarray, adds: bool) -> Layer:
    data = np.empty(x.shape, np.float32)
    data.ravel()[index] = np.broadcast_to(value, index.shape)
    if (data == data[0, 0]).all():
        return Conv.affine(x, 1.0, data[0, 0]) if adds else Conv.affine(x, data[0, 0])
    return (Add if adds else Mul)(inputs=[x, Constant(shape=x.shape, data=data)], shape=x.shape)


def _whole_channels(layer: Layer, index: np.ndarray) -> tuple[Layer, np.ndarray]:
    """The channels that the elements lie in, alone, and where they then are."""
    pixels, channels = np.divmod(index, layer.shape[2])
    is_used = np.bincount(channels.ravel()) > 0
    places = pixels * is_used.sum() + (np.cumsum(is_used) - 1)[channels]
    return channels_of(layer, np.flatnonzero(is_used)), places.astype(np.int32)


def _heads(layer: Layer, index: np.ndarray, axis: int) -> tuple[Layer, np.ndarray] | None:
    """If each set along the axis is one of a pixel's heads: those heads alone, and where the elements then are."""
    sets = np.moveaxis(index, axis, -1)
    width = sets.shape[-1]
    pixels, channels = np.divmod(sets.reshape(-1, width), layer.shape[2])
    _, examples, head = np.unique(channels[:, 0], return_index=True, return_inverse=True)
    places = pixels[:, 0] * len(examples) + head
    covers = np.array_equal(np.sort(places), np.arange(math.prod(layer.shape[:2]) * len(examples)))
    if (
        len(examples) < 2
        or not covers
        or (pixels != pixels[:, :1]).any()
        or (channels != channels[examples][head]).any()
    ):
        return None
    new = (places[:, None] * width + np.arange(width)).astype(np.int32).reshape(sets.shape)
    return channels_of(layer, channels[examples].ravel()), np.moveaxis(new, -1, axis)


def normalised(
    node: Node,
    x: Node,
    axes: Sequence[int],
    context: Context,
    epsilon: float,
    centred: bool = True,
    gain: np.ndarray | float = 1.0,
    shift: np.ndarray | None = None,
    channel_groups: int = 0,
) -> Placed:
    """With `channel_groups`, axis 1 is cut in so many and what is left of it is among the axes."""
    block, axes = context.block(node), sorted(axis % len(x.shape) for axis in axes)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]

    def sets_of(index: np.ndarray) -> np.ndarray:
        if channel_groups:
            return index.reshape(x.shape[0] * channel_groups, -1)
        return index.transpose(*kept, *axes).reshape(math.prod(x.shape[axis] for axis in kept), -1)

    wide = [axis for axis in axes if x.shape[axis] > 1]
    one_axis = len(wide) == 1 and not channel_groups
    held = context.elements(x, positions(x)) if context.placed(x) else None
    held = _whole_channels(*held) if held and one_axis and held[1].size < math.prod(held[0].shape) else held
    groups = _groups(held[0], sets_of(held[1])) if held and math.prod(held[0].shape[:2]) > 1 else None
    in_heads = _heads(*held, wide[0]) if held and groups is None and one_axis else None
    if in_heads:
        held, groups = in_heads, 0
    if held is None or groups is None:
        layout = Layout.channels_at(wide[0] if one_axis else min(1, len(x.shape) - 1), x.shape)
        order = positions(x).reshape([x.shape[a] for a in layout.order]).transpose(np.argsort(layout.order))
        held = context.take(x, layout), order
        groups = 0 if one_axis else _groups(held[0], sets_of(order))
    if groups is None:
        raise _ODD_SETS
    layer, index = held
    layer = _less_group_means(layer, groups, context) if groups and centred else layer
    shape = layer.shape
    if in_heads:  # each head becomes a pixel of its own, which is the same bytes
        layer = Reshape.of(layer, (shape[0], shape[1] * shape[2] // x.shape[wide[0]], x.shape[wide[0]]))
    epsilon, about_mean = max(epsilon, 1e-20), centred and not groups
    layer = Norm(inputs=[layer], shape=layer.shape, epsilon=epsilon, groups=groups, about_mean=about_mean, block=block)
    layer.check_limits(context.target)
    layer = Reshape.of(Centring.of(layer) if about_mean else layer, shape)
    layer = layer if np.all(gain == 1) else _with_constant(layer, index, np.asarray(gain), adds=False)
    layer = layer if shift is None or not shift.any() else _with_constant(layer, index, shift, adds=True)
    return context.settled(Placed(layer, None, index))


def _parameters(node: Node, shape: Sequence[int]) -> dict[str, np.ndarray]:
    used = node.attrs.get("scale", True), node.attrs.get("center", True)
    named = zip(("gain", "shift"), node.args[1:], used)
    return {name: constant(arg, f"{name}s").reshape(shape) for name, arg, is_used in named if is_used}


@lowers("nn.layer_norm", "nn.rms_norm")
def layer_norm(node: Node, context: Context) -> Placed:
    """As a [norm](#norms). Its gain, bias and centring fold into the convolutions after it."""
    x, axes = node.args[0], [axis % len(node.shape) for axis in node.attrs["axes"]]
    parameters = _parameters(node, [size if axis in axes else 1 for axis, size in enumerate(x.shape)])
    return normalised(node, x, axes, context, node.attrs["epsilon"], node.op == "nn.layer_norm", **parameters)  # type: ignore[arg-type]


@lowers("nn.group_norm", "nn.instance_norm")
def group_norm(node: Node, context: Context) -> Placed:
    """As a [norm](#norms), with its sums taken by average pooling."""
    x, rank = node.args[0], len(node.shape)
    if node.attrs["channel_axis"] % rank != 1 or sorted(a % rank for a in node.attrs["axes"]) != list(range(2, rank)):
        raise _ODD_SETS
    parameters, groups = _parameters(node, [-1, *[1] * (rank - 2)]), node.attrs.get("num_groups", x.shape[1])
    return normalised(node, x, range(1, rank), context, node.attrs["epsilon"], channel_groups=groups, **parameters)  # type: ignore[arg-type]
