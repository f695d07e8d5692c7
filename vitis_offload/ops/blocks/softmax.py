"""A softmax over the channels of each pixel, on its own: one that weighs branches or kernels, and is no attention."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.graph.layer import Layer, ancestors
from vitis_offload.graph.source import Node, is_heavy
from vitis_offload.ops.arithmetic.elementwise import Mul, added
from vitis_offload.ops.arithmetic.pool import Pool
from vitis_offload.ops.base.composite import Composite, like
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import BetterOnCpu, Context, Layout, Limit, Placed, lowers, require
from vitis_offload.ops.blocks.exponential import WEIGHT_FIX, Logits, softmax_weights
from vitis_offload.ops.blocks.totals import step_conv
from vitis_offload.ops.moving.concat import Concat
from vitis_offload.ops.moving.movement import Reshape

LENGTH = Limit("softmax outside attention", "length", lambda _: 256, "It stays exact on the CPU.")
_LOGIT_FIX, _TOP = 4, 96
_WEIGHING = ("multiply", "matmul")
_EXACT_THERE = "It is exact on the CPU. Move it to the end of the model, where it splits no subgraph."


@dataclass(eq=False, repr=False, kw_only=True)
class Softmax(Composite):
    @property
    def exponentials(self) -> int:
        return int(np.prod(self.shape))

    @property
    def is_pixelwise(self) -> bool:
        return True

    @property
    def is_gate(self) -> bool:
        return True

    def forward(self, *x: Any) -> Any:
        return x[0].softmax(1)

    def to_relax(self, *x: Any) -> Any:
        return relax.op.nn.softmax(x[0])

    def settle_fix(self) -> None:
        self.cap_fix(WEIGHT_FIX + 4)

    def steps(self) -> Layer:
        """Pooling reaches the channels once each is a pixel of its own."""
        (x,), (height, width, count) = self.inputs, self.shape
        single, window = Reshape.of(x, (height, width * count, 1)), (1, count)
        maxima = like(Pool(inputs=[single], shape=(height, width, 1), window=window, stride=window), x)
        weights = np.hstack([np.eye(count), -np.ones((count, 1))]) * min(64, 2.0 ** (_LOGIT_FIX - x.fix))
        both = replace(Concat.of([x, maxima]), fix=x.fix)
        logits = step_conv(both, weights[:, None, None], np.full(count, float(_TOP)), _LOGIT_FIX)
        pair, factor = softmax_weights(Logits(logits, 2.0**-_LOGIT_FIX, _TOP), 0.7, count)
        return added(*(Mul(inputs=[half, factor], shape=self.shape, fix=self.fix) for half in pair))


def _has_several_filters(node: Node) -> bool:
    """Unlike the one with which a detector turns a softmax into a distance."""
    return is_heavy(node) and node.shape[-1 if node.op == "matmul" else 1] > 1 and len(node.args[1].shape) > 1


def _weighs_a_tensor(node: Node, context: Context) -> bool:
    """As weights, small probabilities matter little. As values in their own right, int8 would round them to 0."""
    moved = ancestors([node], lambda x: [user for user in context.users(x) if user.move])
    users = [user for x in moved for user in context.users(x) if not user.move]
    return all(user.op in _WEIGHING and sum(arg.value is None for arg in user.args) > 1 for user in users)


@lowers("nn.softmax")
def softmax(node: Node, context: Context) -> Placed:
    """In [attention](#attention), or over channels if it weighs a tensor. One that ends a model stays in float."""
    later = ancestors([node], lambda x: [] if _has_several_filters(x) else context.users(x))
    if not any(map(_has_several_filters, later)):
        raise BetterOnCpu("a softmax that ends a model stays in float")
    block, x = context.block(node), node.args[0]
    weighs = _weighs_a_tensor(node, context)
    require(weighs, "the DPU has no engine for softmax, and ramps serve only one that weighs a tensor", _EXACT_THERE)
    require(context.placed(x), "its logits are made on the CPU", "It joins the DPU when the operator before it does.")
    layout = Layout.channels_at(node.attrs["axis"] % len(x.shape), x.shape)
    source = context.take(x, layout)
    require(not source.is_input, "its axis is not the channels of a map", _EXACT_THERE)
    LENGTH.check(layout.shape[2], context.target)
    return Placed(Softmax(inputs=[source], shape=layout.shape, block=block), layout.order)
