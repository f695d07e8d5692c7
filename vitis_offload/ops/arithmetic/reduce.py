"""The largest channel of each pixel, or its index, taken while saving to DDR."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from vitis_offload.dpu.isa import SAVE_ARGMAX, SAVE_MAX
from vitis_offload.dpu.target import Target
from vitis_offload.fixedpoint import shift_round
from vitis_offload.graph.kernels import Copy
from vitis_offload.graph.layer import Builder, Layer
from vitis_offload.graph.source import Node
from vitis_offload.graph.views import fresh
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import USE_NATIVE, Context, Layout, Limit, Placed, lowers, require

CHANNELS = Limit("argmax", "channel count", lambda _: 128, "It is cheap on the CPU.")


def _require_argmax(target: Target) -> None:
    way_out = "It is cheap on the CPU; or use a Vitis AI 3.0 image."
    require(target.argmax, f"fingerprint {target.fingerprint:#x} lacks argmax on save", way_out)


@dataclass(eq=False, repr=False, kw_only=True)
class ChannelMax(Layer):
    index: bool = False  # an index has fix point 0

    @property
    def kind(self) -> str:
        return "argmax" if self.index else "channel max"

    @property
    def gives_index(self) -> bool:
        return self.index

    def forward(self, *x: Any) -> Any:
        return x[0].argmax(1, keepdim=True).float() if self.index else x[0].amax(1, keepdim=True)

    def reference(self, *x: np.ndarray) -> np.ndarray:
        if self.index:
            return x[0].argmax(2)[..., None].astype(np.int8)
        return shift_round(x[0].max(2, keepdims=True), self.inputs[0].fix - self.fix)

    def to_relax(self, *x: Any) -> Any:
        if self.index:
            return relax.op.astype(relax.op.argmax(x[0], 3, keepdims=True), "float32")
        return relax.op.max(x[0], 3, keepdims=True)

    def lower(self, builder: Builder) -> None:
        shift = 0 if self.index else self.inputs[0].fix - self.fix
        output = fresh(self.shape) if shift else builder.home(self)
        builder.emit(
            Copy(inputs=[builder.home(self.inputs[0])], output=output, reduce=SAVE_ARGMAX if self.index else SAVE_MAX)
        )
        builder.copy(output, builder.home(self), shift)

    def check_amd_limits(self, target: Target) -> None:
        require(False, "AMD's quantizer does not quantize a maximum over channels", USE_NATIVE)

    def check_limits(self, target: Target) -> None:
        _require_argmax(target)
        CHANNELS.check(self.inputs[0].shape[2], target)

    @property
    def shares_fix(self) -> bool:
        return not self.index

    def settle_fix(self) -> None:
        if self.index:
            self.fix = 0


@lowers("argmax")
def argmax(node: Node, context: Context) -> Placed:
    """Over channels, where the fingerprint has it (Vitis AI 3.0 images do, 2.5 images do not)."""
    x, axis = node.args[0], node.attrs["axis"]
    _require_argmax(context.target)
    require(axis is not None, "it spans the whole tensor, not the channels", "Name the channel axis.")
    axis = (axis[0] if isinstance(axis, tuple) else axis) % len(x.shape)
    held = context.layout(x).order[-1]
    require(axis == held, f"axis {axis} is not the channel axis, {held}", "It is cheap on the CPU.")
    CHANNELS.check(x.shape[axis], context.target)
    layout = Layout.channels_at(axis, x.shape)
    layer = ChannelMax(inputs=[context.take(x, layout)], shape=(*layout.shape[:2], 1), index=True)
    return Placed(layer, layout.order if node.attrs["keepdims"] else tuple(range(len(node.shape))))
