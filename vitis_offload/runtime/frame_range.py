"""Refuses frames whose values a bundle's input cannot hold, as by day if it was calibrated at night."""

from __future__ import annotations

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.bundle.tensors import SATURATED_SHARE, is_far
from vitis_offload.errors import OffloadError
from vitis_offload.media.preprocess import takes_images

_SAMPLED = 2048
_LEVELS = np.arange(256, dtype=np.uint8)


class FrameRange:
    def __init__(self, manifest: Manifest) -> None:
        self._spec = spec = manifest.inputs[0]
        self._far = np.zeros((1, 256), bool)  # for each channel and level
        # A trial build's ranges are made up, and an input of integers has its own.
        if takes_images(spec.shape) and spec.dtype.startswith("float") and not manifest.timing_only:
            channels = spec.shape[1] if spec.shape[1] in (1, 3) else spec.shape[3]
            greys = manifest.preprocessing.normalised(np.stack([_LEVELS[None]] * 3, 2), (1, channels, 1, 256))
            self._far = is_far(greys.reshape(channels, 256), spec)
        self.can_be_left = bool(self._far.any())
        if self.can_be_left:
            self._places = np.random.default_rng(0).integers(0, np.prod(spec.shape[1:]), _SAMPLED)
            self._ends = np.zeros(256, bool)  # the bytes that the input table gives to far levels
            if manifest.input_table:
                self._ends[np.array(manifest.input_table, np.int8).view(np.uint8)[self._far]] = True

    def seems_left(self, levels: np.ndarray) -> bool:
        """By the DPU's input, in which values that are far look like those that are just over the end."""
        return self.can_be_left and self._ends[levels.take(self._places).view(np.uint8)].mean() > SATURATED_SHARE / 2

    def check(self, x: np.ndarray) -> None:
        """Of the model's own input."""
        if self.can_be_left and is_far(x.take(self._places), self._spec).mean() > SATURATED_SHARE:
            raise OffloadError(
                "This frame's brightness goes far beyond what the bundle was calibrated on, so int8 would give a wrong "
                "answer. Build it again from photos: a new build holds their whole range."
            )
