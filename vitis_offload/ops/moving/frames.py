"""A batch, or a volume's slices, as one tall map: its frames lie one below the other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from vitis_offload.graph.layer import Layer
from vitis_offload.ops.base.sliding import Sliding
from vitis_offload.ops.moving.remap import ZERO, Remap

Window = TypeVar("Window", bound=Sliding)


class Spacing(NamedTuple):
    """Rows between the frames stand for the padding, so that no window meets two frames."""

    height: int  # of a frame
    pitch: int
    near: int  # the rows before the next frame that are its padding
    kept: np.ndarray  # the rows of the tall result that belong to a frame

    @staticmethod
    def of(layer: Sliding, height: int, count: int, spread: int = 1) -> Spacing:
        """For so many frames of this height. `spread` is a transposed convolution's."""
        outputs, stride, pad = layer.shape[0] // count, layer.stride[0], layer.pad[0]
        span = (outputs - 1) * stride + (layer.size[0] - 1) * layer.dilation[0] + 1
        near = -(-pad // spread)
        pitch = -(-(max(height, -(-(span - pad) // spread)) + near) // stride) * stride
        return Spacing(
            height, pitch, near, (np.arange(count)[:, None] * pitch * spread // stride + np.arange(outputs)).ravel()
        )

    def spaced(self, source: Layer, frames: np.ndarray, repeats_edges: bool = False) -> Layer:
        """These frames of the source, where ZERO is a blank one."""
        frame, row = np.divmod(np.arange((len(frames) - 1) * self.pitch + self.height) + self.near, self.pitch)
        inside = np.clip(row - self.near, 0, self.height - 1)
        is_real = (frames[frame] != ZERO) & (repeats_edges | (inside == row - self.near))
        return Remap.of(
            source, np.where(is_real, frames[frame] * self.height + inside, ZERO), np.arange(source.shape[1])
        )

    def tall(self, layer: Window, source: Layer) -> Window:
        return replace(layer, inputs=[source], shape=(int(self.kept[-1]) + 1, *layer.shape[1:]))

    def closed_up(self, result: Layer) -> Layer:
        return Remap.of(result, self.kept, np.arange(result.shape[1]))


def by_frame(
    layer: Window, count: int, fitted: Callable[[Window], Layer], spread: int = 1, repeats_edges: bool = False
) -> Layer:
    """The layer, on each frame alone. Its input and its shape are those of all the frames."""
    if count == 1:
        return fitted(layer)
    spacing = Spacing.of(layer, layer.inputs[0].shape[0] // count, count, spread)
    return spacing.closed_up(
        fitted(spacing.tall(layer, spacing.spaced(layer.inputs[0], np.arange(count), repeats_edges)))
    )
