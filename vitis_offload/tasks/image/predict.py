"""The image at the model's own size, in 8-bit BGR or grey."""

from __future__ import annotations

from typing import Any

import numpy as np

from vitis_offload.media.frames import AnyFrame
from vitis_offload.tasks.raw import predict


class Task(predict.Task):
    name, needs = "image", "floats of shape (1, 1 or 3, rows, columns)"

    def fits(self) -> bool:
        spec = self.spec
        return spec.dtype.startswith("float") and len(spec.shape) == 4 and spec.shape[:2] in ((1, 1), (1, 3))

    def pixels(self, outputs: predict.Outputs) -> np.ndarray:
        """From 0 to 1, blue first. An output with no levels of its own is normalised as the input is."""
        steps, levels = self.manifest.preprocessing, self.manifest.levels
        values = self.first(outputs)[0].transpose(1, 2, 0)
        if levels:
            pixels = (values - levels[0]) / (levels[1] - levels[0])
        elif values.shape[2] == 1:
            pixels = values * np.mean(steps.std) + np.mean(steps.mean)
        else:
            pixels = values * steps.std + steps.mean
        return np.clip(pixels, 0, 1)[:, :, :: 1 if steps.bgr else -1]

    def decode(self, outputs: predict.Outputs, frame: AnyFrame | None = None, options: Any = None) -> np.ndarray:
        pixels = self.without_padding(np.rint(255 * self.pixels(outputs)).astype(np.uint8), frame)
        return np.ascontiguousarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
