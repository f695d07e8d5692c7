"""What a Cortex-A53 is estimated to spend on making a task's answer for a 1080p frame from the model's outputs."""

from __future__ import annotations

import math

from vitis_offload.report.fitting_cost import CAMERA

MASKS = 5  # that a frame is taken to have, each in a box of a sixteenth of it
_BOX_SHARE = 1 / 4  # of each side
_MS_PER_BYTE, _MS_PER_FLOAT = 1e-6, 4.1e-6  # to stream it through memory
_PYTHON_MS = 0.2  # a guess
_SELECTING_MS = 1.0  # a guess too, for decoding and suppressing the boxes that pass, with Python's part
_PIXELS = math.prod(CAMERA)
# For each answer: its passes over the model's first output, and the bytes that it writes for a pixel of the frame.
_WORK = {"classes": (20, 0), "mask": (1, 8), "depth": (1, 4), "image": (6, 0), "outputs": (0, 0)}


def of_answer(answer: str, values: int, fills_the_frame: bool = True) -> float:
    """`values` is the size of what it is made from."""
    passes, written = _WORK.get(answer, (1, 0))
    return _PYTHON_MS + passes * values * _MS_PER_FLOAT + written * _PIXELS * fills_the_frame * _MS_PER_BYTE


def of_search(searched_bytes: int, selects: bool = True) -> float:
    return searched_bytes * _MS_PER_BYTE + _SELECTING_MS * selects


def of_masks(prototype_values: int) -> float:
    """Each weighs the prototypes in its box. The system clears the frame's rows that it reaches, and it fills some."""
    written = _PIXELS * (_BOX_SHARE + _BOX_SHARE**2)
    return MASKS * (_PYTHON_MS + prototype_values * _BOX_SHARE**2 * _MS_PER_FLOAT + written * _MS_PER_BYTE)
