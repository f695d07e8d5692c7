"""A coloured mask."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from vitis_offload.media.images import coloured, opencv, stretched
from vitis_offload.media.preprocess import takes_images
from vitis_offload.tasks.raw import show
from vitis_offload.tasks.raw.predict import Outputs
from vitis_offload.tasks.segment.predict import MOST_CLASSES

_COLOURS = coloured(np.arange(MOST_CLASSES + 1))[:, ::-1]


class Show(show.Show):
    answer, picture_key, picture_ending = "mask", "mask", "_mask.png"
    counted = "Pixels"

    def picture(self, result: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return _COLOURS[np.clip(result, 0, MOST_CLASSES)]

    def counts(self, result: np.ndarray) -> Mapping[str, int]:
        pixels = np.bincount(np.clip(result, 0, MOST_CLASSES).ravel())
        classes = np.argsort(-pixels, kind="stable")[: np.count_nonzero(pixels)]
        return dict(zip(self.task.names(classes), pixels[classes].tolist()))

    def view(self, result: np.ndarray, frame: np.ndarray | None) -> np.ndarray:
        """Over the frame, which class 0 leaves as it is."""
        colours = _COLOURS[np.clip(result, 0, MOST_CLASSES)]
        if frame is None or frame.shape != colours.shape:
            return colours
        return np.where(result[:, :, None] > 0, opencv().addWeighted(frame, 0.5, colours, 0.5, 0), frame)

    def comparison(self, given: np.ndarray, exact: Outputs, int8: Outputs) -> dict[str, np.ndarray]:
        if not takes_images(given.shape):
            return {}
        pixels = (given[0].transpose(1, 2, 0) if given.shape[1] in (1, 3) else given[0]).astype(np.float32)
        size, spread = pixels.shape[:2], np.ptp(pixels) or 1
        photo = np.broadcast_to(255 * (pixels - pixels.min()) / spread, (*size, 3)).astype(np.uint8)
        masks = {"float": exact, "int8": int8}
        return {"input": photo} | {name: coloured(stretched(self.task.decode(y), size)) for name, y in masks.items()}
