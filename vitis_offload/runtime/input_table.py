"""The quick way from a frame to the DPU's input."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from vitis_offload.media.fitting import Fitting, fit
from vitis_offload.media.frames import AnyFrame
from vitis_offload.media.preprocess import Preprocessing


class InputTable(threading.local):
    """From a frame to int8, with no float image. Each thread keeps its input, whose bars seldom need painting."""

    def __init__(self, table: Sequence[Sequence[int]], steps: Preprocessing, size: tuple[int, ...]) -> None:
        self.steps, self.size, self.table = steps, size, np.array(table, np.int8).reshape(3, 256)
        self.input = np.empty((1, *size, 3), np.int8)
        self._fitted: tuple[tuple[int, ...], Fitting] | None = None  # the last frame's shape, and how it went in

    def applied(self, frame: AnyFrame) -> np.ndarray:
        steps, last, self._fitted = self.steps, self._fitted, None
        is_new = last is None or last[0] != frame.shape
        if last is None or is_new:
            placement = steps.placement(frame.shape, self.size)
            last = frame.shape, Fitting(placement, steps.interpolation, steps.bgr, self.table, steps.padding)
        fit(frame, last[1], self.input, paints_bars=is_new)
        self._fitted = last
        return self.input
