"""YOLO's label files: on each line a class, then a box's centre and size or a polygon, as fractions of the photo."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from vitis_offload.data.truth import Labelled
from vitis_offload.errors import OffloadError
from vitis_offload.files import read_text

_OVERHANG = 0.1  # labelling tools let a shape reach a little past the photo's edge


def _numbers(line: str) -> list[float]:
    """A comma is a decimal point if spaces or semicolons already part the line into enough values."""
    cells = re.split(r",?[\s;]+", line.replace('"', "").strip(" \t,;"))
    return [float(cell.replace(",", ".")) for cell in (cells if len(cells) >= 5 else ",".join(cells).split(","))]


def _labelled(line: str, classes: Sequence[int], keypoints: bool) -> Labelled:
    try:
        number, *values = _numbers(line)
    except ValueError:
        raise OffloadError("is not a class number followed by coordinates") from None
    values = values[:4] if keypoints else values
    if len(values) < 4 or len(values) % 2:
        raise OffloadError(
            f"has {len(values)} values after the class, where a box has 4 and a polygon 2 for each point"
        )
    if not number.is_integer() or not 0 <= number < len(classes):
        raise OffloadError(f"has the class {number:g}, and the classes are 0 to {len(classes) - 1}")
    if not all(-_OVERHANG <= value <= 1 + _OVERHANG for value in values):
        raise OffloadError("has coordinates outside 0 to 1. They must be fractions of the photo's size, not pixels")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return Labelled(classes[int(number)], (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))
    x, y, width, height = values
    if min(width, height) < 0:
        raise OffloadError("has a negative size")
    return Labelled(classes[int(number)], (x - width / 2, y - height / 2, width, height))


def read_labels(path: Path, classes: Sequence[int], keypoints: bool = False) -> list[Labelled]:
    """`classes` has the model's class for each number. A repeated line counts once, as it does in training."""
    found = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        content = line.partition("#")[0]
        try:
            found += [_labelled(content, classes, keypoints)] if content.strip(' \t,;"\xa0') else []
        except OffloadError as error:
            raise OffloadError(f"{path}, line {number}, {error}: {line.strip()[:80]!r}.") from None
    return list(dict.fromkeys(found))
