"""An image from an image, as in enlarging or denoising: the picture, and its PSNR against float."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.bundle.reports import Evaluated
from vitis_offload.data.samples import Sample
from vitis_offload.fixedpoint import decibels
from vitis_offload.media.frames import as_frame
from vitis_offload.media.images import stretched
from vitis_offload.runtime.tasks.raw import Outputs, Task

_LEAST_CORRELATION = 0.8
_USUAL_LEVELS = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))


def resembles(given: np.ndarray, result: np.ndarray) -> bool:
    """A segmenter's output can have the same shape, but it is no larger than its input, and does not look like it."""
    if given.ndim != 4 or given.shape[1] not in (1, result.shape[1]):
        return False
    if given.shape[1] == result.shape[1] and all(np.greater(result.shape[2:], given.shape[2:])):
        return True
    pairs = ((stretched(given[0, c % given.shape[1]], plane.shape), plane) for c, plane in enumerate(result[0]))
    return all(np.mean((x - x.mean()) * y) > _LEAST_CORRELATION * x.std() * y.std() > 0 for x, y in pairs)


def black_and_white(results: list[np.ndarray]) -> tuple[float, float] | None:
    """The usual range that these outputs fill, give or take some overshoot; None if they fill none."""
    low, high = np.percentile(results, (1, 99))
    return next(((b, w) for b, w in _USUAL_LEVELS if b - w / 8 <= low and w / 8 < high <= w * 9 / 8), None)


class Image(Task):
    name, needs = "image", "floats of shape (1, 1 or 3, rows, columns)"
    picture_key, picture_ending = "image", "_image.png"
    _noise, _count = 0.0, 0

    @staticmethod
    def fits(spec: TensorSpec) -> bool:
        return spec.dtype.startswith("float") and len(spec.shape) == 4 and spec.shape[:2] in ((1, 1), (1, 3))

    def _pixels(self, output: np.ndarray) -> np.ndarray:
        """From 0 to 1, blue first. An output with no levels of its own is normalised as the input is."""
        steps, levels, values = self.manifest.preprocessing, self.manifest.levels, output[0].transpose(1, 2, 0)
        mean, std = (levels[0], levels[1] - levels[0]) if levels else (steps.mean, steps.std)
        pixels = values * np.mean(std) + np.mean(mean) if values.shape[2] == 1 else values * std + mean
        return np.clip(pixels, 0, 1)[:, :, :: 1 if steps.bgr else -1]

    def result(self, outputs: Outputs, size: tuple[int, ...] | None) -> np.ndarray:
        """At the model's own size, in 8-bit BGR or grey."""
        pixels = self.without_padding(np.rint(255 * self._pixels(outputs[0])).astype(np.uint8), size)
        return np.ascontiguousarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)

    def picture(self, result: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return as_frame(result)

    def add(self, sample: Sample, outputs: Mapping[str, Outputs]) -> None:
        self._noise += float(np.square(self._pixels(outputs["float"][0]) - self._pixels(outputs["int8"][0])).mean())
        self._count += 1

    def scores(self) -> Evaluated:
        return {"psnr_db": decibels(self._count, self._noise)}
