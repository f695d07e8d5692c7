"""The quick way from a frame to the DPU's input."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from vitis_offload.media.images import opencv
from vitis_offload.media.preprocess import PADDING, Preprocessing


class InputTable(threading.local):
    """From a frame to int8, with no float image. Each thread keeps its input, whose bars seldom need painting."""

    def __init__(self, table: Sequence[Sequence[int]], steps: Preprocessing, size: tuple[int, ...]) -> None:
        self.steps, self.size, self.padding = steps, size, [row[PADDING] for row in table]
        # OpenCV is much quicker with one table than with three.
        self.table = np.array(table[:1] if table[0] == table[1] == table[2] else table, np.int8).T[None].copy()
        self.input = np.empty((1, *size, 3), np.int8)
        self.window: tuple[slice, ...] = ()

    def applied(self, frame: np.ndarray) -> np.ndarray:
        cv2, (pixels, window) = opencv(), self.steps.placed(frame, self.size)
        if window != self.window:
            self.input[...], self.window = self.padding, window
        pixels = pixels if self.steps.bgr else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        self.input[0][window] = cv2.LUT(pixels, self.table)
        return self.input
