"""Photos for a model whose input is int8 or uint8, as that of a converted TFLite file is."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.frontend.model import Model
from vitis_offload.media.preprocess import Preprocessing, takes_images

_SLACK, _LEAST_LEVELS = 32, 64  # in steps: how far black and white may lie outside the type, and how near each other


def _fills(steps: Preprocessing, kind: np.dtype) -> bool:
    black, white = ((level - np.array(steps.mean)) / steps.std for level in (0, 1))
    ends = np.iinfo(kind)
    return ends.min - _SLACK <= black.min() and white.max() <= ends.max + _SLACK and min(white - black) >= _LEAST_LEVELS


def rounded(steps: Preprocessing, model: Model) -> Preprocessing:
    """`steps` may give the values that the integers stand for, or the integers themselves. Their range tells which."""
    x = model.examples[0]
    if len(model.examples) > 1 or x.dtype.name not in ("int8", "uint8") or not takes_images(x.shape):
        return steps
    scale, zero = model.input_grid or (1.0, 0.0)
    std = np.array(steps.std) * scale
    quantized = replace(steps, mean=tuple((np.array(steps.mean) - zero * std).tolist()), std=tuple(std.tolist()))
    for reading in (quantized, steps):
        if _fills(reading, x.dtype):
            return replace(reading, integers=x.dtype.name)
    low, high = ((end - zero) * scale for end in (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max))
    flags = f"--mean {(0 - low) / (high - low):.4g} --std {1 / (high - low):.4g}"
    raise OffloadError(
        f"The input of {model.name} is {x.dtype}, for values from {low:.3g} to {high:.3g}, and that preprocessing "
        f"gives another range. To fill this one, build with {flags}."
    )
