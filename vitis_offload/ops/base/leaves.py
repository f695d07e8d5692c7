"""Layers without inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.fixedpoint import dequantize
from vitis_offload.graph.layer import Builder, ChannelLink, Layer, XirForm
from vitis_offload.graph.views import View
from vitis_offload.ops.base.libraries import relax, torch


@dataclass(eq=False, repr=False, kw_only=True)
class Input(Layer):
    """Its value is given by the caller, so nothing computes it."""

    is_input = True

    def forward(self, *x: Any) -> Any:
        raise LookupError(f"no value was given for input {self.name!r}")

    reference = to_relax = forward

    def lower(self, builder: Builder) -> None:
        pass

    def quantized_form(self) -> XirForm:
        return XirForm("data", {"shape": [1, *self.shape], "data_type": "FLOAT32"})


@dataclass(eq=False, repr=False, kw_only=True)
class Constant(Layer):
    is_constant = True

    data: np.ndarray  # [row, column, channel]; int8 once quantized

    def _real(self) -> np.ndarray:
        return dequantize(self.data, self.fix) if self.data.dtype == np.int8 else self.data

    def forward(self, *x: Any) -> Any:
        return torch.tensor(self._real()).permute(2, 0, 1)[None]

    def reference(self, *x: np.ndarray) -> np.ndarray:
        return self.data

    def to_relax(self, *x: Any) -> Any:
        return relax.const(np.ascontiguousarray(self._real()[None]))

    def lower(self, builder: Builder) -> None:
        builder.alias(self, View.constant(self.data.tobytes(), self.shape))

    def quantized_form(self) -> XirForm:
        return XirForm("const", {"shape": [1, *self.shape], "data_type": "FLOAT32", "data": self._real().tobytes()})

    def rescaled(self, before: Sequence[np.ndarray], after: np.ndarray) -> Layer:
        return replace(self, data=(self.data * after).astype(np.float32))

    def with_repeated_channels(self, counts: np.ndarray) -> Layer:
        return Layer.with_repeated_channels(replace(self, data=np.repeat(self.data, counts, 2)), counts)

    def channel_links(self) -> list[ChannelLink]:
        return self.straight_links()
