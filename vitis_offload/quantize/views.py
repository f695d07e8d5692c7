"""More views of the calibration images. Trained on a few dozen as they are, a network would learn them by heart."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.nn import functional

_MOST_ZOOM, _MOST_SHIFT = 1.4, 0.5  # the shift is in halves of the image
_LEAST_SIDE = 8  # a smaller map is hardly an image


def random_views(inputs: list[Any], generator: np.random.Generator) -> list[Any]:
    """Each sample is zoomed, shifted and perhaps mirrored, alike in all inputs: [sample, channel, row, column]."""
    if any(min(x.shape[2:]) < _LEAST_SIDE for x in inputs):
        return inputs
    count = len(inputs[0])
    zooms, matrices = _MOST_ZOOM ** generator.uniform(-1, 1, count), np.zeros((count, 2, 3), np.float32)
    matrices[:, 0, 0], matrices[:, 1, 1] = zooms * generator.choice((-1, 1), count), zooms
    matrices[:, :, 2] = generator.uniform(-_MOST_SHIFT, _MOST_SHIFT, (count, 2))

    def view(x: Any) -> Any:
        grid = functional.affine_grid(torch.from_numpy(matrices).to(x.device), list(x.shape), align_corners=False)
        moved = functional.grid_sample(x, grid, "nearest", "reflection", align_corners=False)
        return moved.contiguous(memory_format=torch.channels_last)

    return [view(x) for x in inputs]
