"""What a Cortex-A53 is estimated to spend on taking a 1080p BGR frame to a model's input, by c/src/vision/fit.hpp."""

from __future__ import annotations

import math

from vitis_offload.media.preprocess import Preprocessing

CAMERA = (1080, 1920)
FACTORS = range(1, 9)  # that a frame can be reduced by
# From scripts/frame_cost.py. They are for a pixel, but those that work down the rows for a value.
CYCLES = {"pick_and_look_up": 10.5, "average": 15, "mix": 23.5, "look_up": 13.75}
CYCLES |= {"weigh_down": 0.5, "weigh_across": 3}  # for each tap
CYCLES |= {"weigh_down_ends": 0.58, "weigh_across_ends": 9.13}
CYCLES |= {f"sum_down_{n}": cycles for n, cycles in zip(FACTORS, (0.66, 0.72, 1, 1.28, 1.56, 1.84, 2.13, 2.41))}
CYCLES |= {f"average_across_{n}": cycles for n, cycles in zip(FACTORS, (4.5, 7, 9.25, 11.5, 13.75, 16, 18, 19.75))}
CYCLES |= {"average_row_2": 2.35, "average_row_3": 3.15, "as_bytes": 2.5, "apply_lines": 4.75}
_MS_PER_CYCLE = 1.5 / 1.2e6  # half as many again as llvm-mca counts, at 1.2 GHz
_PIXELS_FOR_LINES, _FINDING_LINES = 1 << 17, 3 * 23 * 256 * 10  # as in lines.hpp; and about its cycles, at most
_LEFT_OVER = 20  # pixels at most, at the end of a row, which the quicker loop leaves
_MS_PER_BYTE = 1e-6  # the least, for each that it passes over


def milliseconds(steps: Preprocessing, size: tuple[int, ...]) -> float:
    """The bars of a letterbox stay from frame to frame."""
    geometry = steps.geometry(CAMERA, size)
    rows, columns = (min(resized, len(kept)) for resized, kept in geometry)
    down, across = (before / resized for before, (resized, _) in zip(CAMERA, geometry))
    cycles = rows * columns * CYCLES["look_up"]
    if rows * columns >= _PIXELS_FOR_LINES:  # the table is taken to be a line, as any mean and std give
        cycles = _FINDING_LINES + rows * (columns // 16 * 16 * CYCLES["apply_lines"] + columns % 16 * CYCLES["look_up"])
    if steps.interpolation == "opencv":
        parities = {down % 2, across % 2}  # a whole step lands on a pixel if it is odd, and between two if even
        if parities == {1}:
            rows_read, cycles = float(rows), rows * columns * CYCLES["pick_and_look_up"]
        else:
            rows_read = min(rows * down + 1, 2 * rows)
            cycles += rows * columns * CYCLES["average" if parities == {0} else "mix"]
    else:
        reach = 4 if steps.interpolation == "bicubic" else 2
        box_down, box_across = (min(max(int(step), FACTORS[0]), FACTORS[-1]) for step in (down, across))
        taps_down, taps_across = (math.ceil(reach * max(1, x)) for x in (down / box_down, across / box_across))
        rows_read = min(CAMERA[0], rows * down + taps_down * box_down)
        span = min(CAMERA[1], columns * across + taps_across * box_across) / box_across  # of a reduced row
        reducing = 3 * box_across * CYCLES[f"sum_down_{box_down}"] + CYCLES[f"average_across_{box_across}"]
        if box_down == 1 and (quicker := CYCLES.get(f"average_row_{box_across}")):
            reducing = quicker + (reducing - quicker) * min(1, _LEFT_OVER / span)
        cycles += rows_read / box_down * span * reducing
        cycles += rows * 3 * span * (taps_down * CYCLES["weigh_down"] + CYCLES["weigh_down_ends"])
        weighing = taps_across * CYCLES["weigh_across"] + CYCLES["weigh_across_ends"]
        cycles += rows * columns * (CYCLES["as_bytes"] if across == box_across else weighing)
    return max(cycles * _MS_PER_CYCLE, 3 * columns * (rows_read * across + rows) * _MS_PER_BYTE)
