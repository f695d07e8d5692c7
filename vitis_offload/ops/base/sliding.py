"""Geometry that convolutions and pools share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from vitis_offload.graph.kernels import Pair
from vitis_offload.graph.layer import Layer
from vitis_offload.ops.base.libraries import functional


@dataclass(eq=False, repr=False, kw_only=True)
class Sliding(Layer):
    """Output i reads input i * stride - pad + tap * dilation. The padding at the far end follows from the shape."""

    stride: Pair = (1, 1)
    pad: Pair = (0, 0)
    dilation: Pair = (1, 1)

    @property
    def size(self) -> Pair:
        raise NotImplementedError

    @property
    def input_size(self) -> Pair:
        return self.inputs[0].shape[:2]

    @property
    def overhang(self) -> Pair:
        """How far the last window passes the input's bottom and right; negative if it stops short."""
        bottom, right = (
            (self.shape[a] - 1) * self.stride[a]
            + (self.size[a] - 1) * self.dilation[a]
            + 1
            - self.pad[a]
            - self.input_size[a]
            for a in range(2)
        )
        return bottom, right

    @property
    def far_pad(self) -> Pair:
        bottom, right = self.overhang
        return max(0, bottom), max(0, right)

    def window_attributes(self) -> dict[str, Any]:
        """As XIR has them. It works the output's size out from the padding, so a window that stops a whole stride
        short needs a negative one.
        """
        far = [over if over <= -step else max(0, over) for over, step in zip(self.overhang, self.stride)]
        pad = [self.pad[1], far[1], self.pad[0], far[0]]
        return {"kernel": list(self.size[::-1]), "stride": list(self.stride[::-1]), "pad": pad, "pad_mode": "FLOOR"}

    def padded(self, x: Any, value: float = 0.0) -> Any:
        (top, left), (bottom, right) = self.pad, self.far_pad
        return functional.pad(x, (left, right, top, bottom), value=value) if top or left or bottom or right else x

    def windows(self, x: np.ndarray, value: int = 0) -> np.ndarray:
        """A view of `x` as [row, column, kernel row, kernel column, channel]."""
        if any(self.pad + self.far_pad):
            x = np.pad(x, (*zip(self.pad, self.far_pad), (0, 0)), constant_values=value)
        row, column, item = x.strides
        steps = (row * self.stride[0], column * self.stride[1], row * self.dilation[0], column * self.dilation[1], item)
        return np.lib.stride_tricks.as_strided(x, (*self.shape[:2], *self.size, x.shape[2]), steps, writeable=False)
