"""Reads a product of matrices: a dense layer, attention however it is spelled, or a product of two tensors."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from vitis_offload.graph.layer import Layer, ancestors
from vitis_offload.graph.source import Node
from vitis_offload.ops.arithmetic.conv import Conv
from vitis_offload.ops.arithmetic.dense import dense
from vitis_offload.ops.arithmetic.product import TERMS, Product, as_map, matrices
from vitis_offload.ops.base.leaves import Constant
from vitis_offload.ops.base.patterns import Context, Placed, Unsupported, lowers, require
from vitis_offload.ops.base.tracing import Trace, positions
from vitis_offload.ops.blocks.attention import MASKED, Attention
from vitis_offload.ops.blocks.channel_attention import ChannelAttention
from vitis_offload.ops.blocks.own_channels import channels_of
from vitis_offload.ops.moving.gather import Gather
from vitis_offload.ops.moving.movement import Reshape

_BEFORE_A_SOFTMAX = ("add", "subtract", "multiply", "divide", "where", "exp", "nn.softmax", "nn.log_softmax")
_SCATTERED = Unsupported(
    "its matrices are not heads along the channels and windows along the pixels of a map",
    "Make its operands with a convolution or a dense layer, and then only reshape and permute them.",
)
_FOR_A_SOFTMAX = Unsupported(
    "the softmax of its result is on the CPU, and logits lose too much in int8", "It joins the DPU when that does."
)
_FROM_THE_CPU = Unsupported(
    "one of its operands is made on the CPU, so it stays in float", "It joins the DPU when that operator does."
)


class _Operand(NamedTuple):
    """Element (matrix, row, term) is channel `channels[matrix, term]` of pixel `pixels[matrix, row]` of a layer."""

    layer: Layer
    pixels: np.ndarray
    channels: np.ndarray

    @staticmethod
    def of(trace: Trace, context: Context) -> _Operand | None:
        """The trace's index is [matrix, row, term]."""
        layer, held = context.elements(trace.node, trace.index)
        pixels, channels = np.divmod(held, layer.shape[2])
        regular = (pixels == pixels[:, :, :1]).all() and (channels == channels[:, :1]).all()
        return _Operand(layer, pixels[:, :, 0], channels[:, 0]) if regular else None

    def arranged(self, grid: np.ndarray) -> Layer:
        """As a map. `grid` has the number of the matrix for each head and window."""
        table, channels = self.pixels[grid[0]].reshape(1, -1), self.channels[grid[:, 0]].ravel()
        layer = Gather.of(channels_of(self.layer, channels), table)
        if layer is None:
            raise _SCATTERED
        return layer.inputs[0] if isinstance(layer, Reshape) and layer.moves_only_pixels else layer


class _Learned(NamedTuple):
    """Constant queries or keys, as [matrix, row, term]."""

    values: np.ndarray

    def arranged(self, grid: np.ndarray) -> Layer:
        _, rows, terms = self.values.shape
        shape = (1, grid.shape[1] * rows, len(grid) * terms)
        return Constant(shape=shape, data=as_map(self.values[grid.ravel()], shape))


def _grid(operands: list[_Operand]) -> np.ndarray:
    """The matrices as [head, window]. Those of a head use the same channels, and those of a window the same pixels."""
    heads, windows = (
        np.unique(np.hstack(tables), axis=0, return_inverse=True)[1].ravel()
        for tables in ([x.channels for x in operands], [x.pixels for x in operands])
    )
    grid = np.full((heads.max() + 1, windows.max() + 1), -1)
    grid[heads, windows] = np.arange(len(heads))
    if grid.size != len(heads) or grid.min() < 0:
        raise _SCATTERED
    return grid


def _stacks(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """The positions of both operands' elements, each as [matrix, row, term]."""
    require(min(len(arg.shape) for arg in node.args) >= 2, "one of its operands is a vector", "Give it a second axis.")
    left, right = (np.broadcast_to(positions(x), node.shape[:-2] + x.shape[-2:]) for x in node.args)
    return left.reshape(-1, *left.shape[-2:]), right.reshape(-1, *right.shape[-2:]).swapaxes(1, 2)


def _placed(layer: Layer, node: Node, grid: np.ndarray, transposed: bool) -> Placed:
    held = np.arange(math.prod(layer.shape), dtype=np.int32).reshape(layer.shape)
    stack = matrices(held, node.shape[-1 if transposed else -2], len(grid))[np.argsort(grid.ravel())]
    return Placed(layer, None, (stack.swapaxes(1, 2) if transposed else stack).reshape(node.shape))


def _is_whole_rows(weights: Trace) -> bool:
    """Whether each row is one whole row of a softmax."""
    softmax, index = weights.node, weights.index
    axis = softmax.attrs["axis"] % len(softmax.shape)
    size, stride = softmax.shape[axis], math.prod(softmax.shape[axis + 1 :])
    starts = index[..., :1]
    whole = index.shape[2] == size and not (starts // stride % size).any()
    return whole and np.array_equal(index, starts + stride * np.arange(size, dtype=np.int32))


def _queries_and_keys(logits: Trace, context: Context) -> list[Trace]:
    product, stacks = logits.node, _stacks(logits.node)
    matrix, *at = np.unravel_index(logits.index, (len(stacks[0]), *product.shape[-2:]))
    for query, key in ((0, 1), (1, 0)):
        rows, columns, first = at[query][:, :, :1], at[key][:, :1], matrix[:, :1, :1]
        if (at[query] == rows).all() and (at[key] == columns).all() and (matrix == first).all():
            picks = ((query, rows[:, :, 0]), (key, columns[:, 0]))
            return [Trace(product.args[side], stacks[side][first[:, 0], own]).back(context) for side, own in picks]
    raise _SCATTERED


def _row_bias(bias: np.ndarray | None) -> np.ndarray | None:
    if bias is None:
        return None
    largest = bias.max(2, keepdims=True)
    require(np.isfinite(largest).all(), "its mask hides a whole row", "Leave each query at least one key.")
    bias = np.maximum(bias - largest, MASKED).astype(np.float32)
    return bias if bias.any() else None


def _with_head_gains(inputs: list[Layer], gains: np.ndarray) -> tuple[list[Layer], float]:
    """And the one positive gain that is left. `gains` is [head, window].

    Queries and keys each take a root of their head's, so that a soft head beside a sharp one keeps most of its bits.
    """
    require((gains == gains[:, :1]).all(), "the scale of its logits differs between windows", "Scale each head as one.")
    largest = float(np.abs(gains).max())
    roots = np.sqrt(np.abs(gains[:, 0]) / largest)
    values, *pair = inputs
    pair = [
        x if (own == 1).all() else Conv.affine(x, own.repeat(x.shape[2] // len(own)))
        for x, own in zip(pair, (roots * np.sign(gains[:, 0]), roots))
    ]
    return [values, *pair], largest


def _among_channels(
    node: Node, traces: list[Trace], logits: Trace, transposed: bool, block: str, context: Context
) -> Placed:
    """The queries and the keys are channels, and their products sum over the pixels."""
    found = [_Operand.of(x._replace(index=x.index.swapaxes(1, 2)), context) for x in traces if context.placed(x.node)]
    operands = [operand for operand in found if operand]
    if len(operands) < len(traces) or (grid := _grid(operands)).shape[1] > 1:
        raise _SCATTERED
    (values, *pair), gain = _with_head_gains([x.arranged(grid) for x in operands], _gains(logits, traces)[grid])
    layer = ChannelAttention(
        inputs=[values, *(Product.transposed(x, len(grid), len(grid)) for x in pair)],
        shape=(*values.shape[:2], pair[0].shape[2]),
        block=block,
        windows=len(grid),
        gain=gain,
        bias=_row_bias(None if logits.bias is None else logits.bias[grid.ravel()]),
    )
    layer.check_limits(context.target)
    return _placed(layer, node, grid, not transposed)


def _gains(logits: Trace, operands: list[Trace]) -> np.ndarray:
    """For each matrix."""
    return np.broadcast_to(np.ravel(logits.gain * operands[1].gain * operands[2].gain), len(logits.index))


def _attention(node: Node, weights: Trace, values: Trace, transposed: bool, block: str, context: Context) -> Placed:
    logits = Trace(weights.node.args[0], weights.index).back(context, biases=True)
    product = logits.node
    require(
        product.op == "matmul" and product in context.order,
        "its logits are not a product of two tensors, with a constant scale and bias",
        "Keep masks and scales constant.",
    )
    traces = [values, *_queries_and_keys(logits, context)]
    # The values' rows are the keys, though the product sums over them.
    traces[0] = values._replace(index=values.index.swapaxes(1, 2))
    operands = [
        _Operand.of(x, context) if x.node.value is None else _Learned(x.node.value.ravel()[x.index]) for x in traces
    ]
    if None in operands:
        held = _among_channels(node, traces, logits, transposed, block, context)
        context.note("attention put together")
        return held._replace(layer=_times(held.layer, weights.gain * values.gain))
    grid = _grid([operand for operand in operands if isinstance(operand, _Operand)])
    inputs, gain = _with_head_gains([x.arranged(grid) for x in operands if x], _gains(logits, traces)[grid])
    layer: Layer = Attention(
        inputs=inputs,
        shape=(*inputs[1].shape[:2], inputs[0].shape[2]),
        block=block,
        heads=len(grid),
        windows=grid.shape[1],
        gain=gain,
        bias=_row_bias(None if logits.bias is None else logits.bias[grid.ravel()]),
    )
    layer.check_limits(context.target)
    context.note("attention put together")
    return _placed(_times(layer, weights.gain * values.gain), node, grid, transposed)


def _times(layer: Layer, gain: float) -> Layer:
    return layer if gain == 1 else Conv.affine(layer, gain)


def _feeds_softmax(node: Node, context: Context) -> bool:
    def passing(node: Node) -> list[Node]:
        return [] if "softmax" in node.op else [x for x in context.users(node) if x.move or x.op in _BEFORE_A_SOFTMAX]

    return any("softmax" in later.op or later.op == "exp" for later in ancestors([node], passing))


def _product(node: Node, traces: list[Trace], context: Context) -> Placed:
    """An operand whose terms lie along pixels is transposed first."""
    if _feeds_softmax(node, context):
        raise _FOR_A_SOFTMAX
    if any(x.node.args and not context.placed(x.node) for x in traces):
        raise _FROM_THE_CPU
    straight = [_Operand.of(x, context) for x in traces]
    found = [own or _Operand.of(x._replace(index=x.index.swapaxes(1, 2)), context) for own, x in zip(straight, traces)]
    operands = [operand for operand in found if operand]
    if len(operands) < len(found):
        raise _SCATTERED
    grid = _grid(operands)
    inputs = [operand.arranged(grid) for operand in operands]
    inputs = [x if own else Product.transposed(x, grid.size, len(grid)) for x, own in zip(inputs, straight)]
    heads, rows = [len(grid) if own else 1 for own in straight], [x.index.shape[1] for x in traces]
    swap = _channels_come_first(node, rows, context)
    a, b = (1, 0) if swap else (0, 1)
    layer = Product.of(inputs[a], inputs[b], grid.size, rows[a], rows[b], (heads[a], heads[b], len(grid)))
    layer.check_limits(context.target)
    return _placed(_times(layer, traces[0].gain * traces[1].gain), node, grid, swap)


def _channels_come_first(node: Node, rows: list[int], context: Context) -> bool:
    """Whether the result's rows are better held as channels: what reads it tells, or else the shorter side is."""
    index, user = positions(node), node
    while len(users := context.users(user)) == 1 and (user := users[0]).move:
        index = user.move(index)
    axis = 1 if user.op.startswith("nn.conv") else -1 if user.op == "matmul" and user is not node else None
    if axis is None or index.ndim < 2 or index.shape[axis] < 2:
        return rows[0] < rows[1]
    first, second = np.moveaxis(index, axis, 0)[:2].reshape(2, -1)[:, 0]
    return bool(abs(second - first) == rows[1] > 1)


def _attends(weights: Node, context: Context) -> bool:
    """Whether they are attention's. Its values are constant where a decoder starts from learned queries."""
    while weights.move:
        weights = weights.args[0]
    if weights.op != "nn.softmax" or weights not in context.order:
        return False
    product = Trace.of(weights.args[0]).back(context, biases=True).node
    return product.op == "matmul" and all(arg.value is None for arg in product.args)


@lowers("matmul")
def product_of_matrices(node: Node, context: Context) -> Placed:
    """With constant weights, a dense layer; a flatten in front is absorbed by reordering them.

    Of two tensors, a convolution with one as its weights, which with a softmax between two is [attention](#attention).
    """
    if any(arg.value is not None for arg in node.args) and not _attends(node.args[0], context):
        return dense(node, context)
    block = context.block(node)
    TERMS.check(node.args[0].shape[-1], context.target)
    traces = [Trace(arg, index).back(context) for arg, index in zip(node.args, _stacks(node))]
    for side, weights in enumerate(traces):
        if weights.node.op == "nn.softmax" and weights.node in context.order and _is_whole_rows(weights):
            return context.settled(_attention(node, weights, traces[1 - side], bool(side), block, context))
    return context.settled(_product(node, traces, context))
