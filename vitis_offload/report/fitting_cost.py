"""What a Cortex-A53 is estimated to spend on taking a 1080p BGR frame to a model's input, by c/src/vision/fit.hpp."""

from __future__ import annotations

from vitis_offload.media.preprocess import Preprocessing

CAMERA = (1080, 1920)
# From scripts/frame_cost.py. The first four are for a pixel, filter_across for a pixel's tap, and the rest for a value.
CYCLES = {"pick_and_look_up": 10.5, "average": 15, "mix": 23.5, "look_up": 13.75}
CYCLES |= {"filter_across": 9, "widen": 1.6, "narrow": 3.2, "filter_down": 2.4}
_MS_PER_CYCLE = 1.5 / 1.2e6  # half as many again as llvm-mca counts, at 1.2 GHz
_MS_PER_BYTE = 1e-6  # the least, for each that it passes over


def milliseconds(steps: Preprocessing, size: tuple[int, ...]) -> float:
    """The bars of a letterbox stay from frame to frame."""
    geometry = steps.geometry(CAMERA, size)
    rows, columns = (min(resized, len(kept)) for resized, kept in geometry)
    down, across = (before / resized for before, (resized, _) in zip(CAMERA, geometry))
    cycles = rows * columns * CYCLES["look_up"]
    if steps.interpolation == "opencv":
        parities = {down % 2, across % 2}  # a whole step lands on a pixel if it is odd, and between two if even
        if parities == {1}:
            rows_read, cycles = float(rows), rows * columns * CYCLES["pick_and_look_up"]
        else:
            rows_read = min(rows * down + 1, 2 * rows)
            cycles += rows * columns * CYCLES["average" if parities == {0} else "mix"]
    else:
        reach = 4 if steps.interpolation == "bicubic" else 2
        taps_down, taps_across = (int(reach * max(1, step)) + 1 for step in (down, across))
        rows_read = min(CAMERA[0], rows * down + taps_down)
        along = 3 * across * CYCLES["widen"] + taps_across * CYCLES["filter_across"] + 3 * CYCLES["narrow"]
        cycles += columns * (rows_read * along + 3 * rows * (taps_down * CYCLES["filter_down"] + CYCLES["narrow"]))
    return max(cycles * _MS_PER_CYCLE, 3 * columns * (rows_read * across + rows) * _MS_PER_BYTE)
