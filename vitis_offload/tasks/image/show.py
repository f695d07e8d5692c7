"""The image itself."""

from __future__ import annotations

import numpy as np

from vitis_offload.media.frames import as_frame
from vitis_offload.tasks.raw import show


class Show(show.Show):
    answer, picture_key, picture_ending = "image", "image", "_image.png"

    def picture(self, result: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return as_frame(result)
