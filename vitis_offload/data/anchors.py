"""A YOLO's anchors: from numbers, a model's YAML, or a Darknet .cfg."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.data.class_names import YAML_SUFFIXES, read_yaml
from vitis_offload.errors import OffloadError, malformed
from vitis_offload.files import read_text

_WAYS = "Give widths and heights in pixels, as in 10,13,16,30,33,23..., a model's YAML, or a Darknet .cfg."
_NUMBERS = re.compile(r"[\d\s.,;\[\]()]+", re.ASCII)


class Anchors(NamedTuple):
    sizes: tuple[float, ...]  # a width and a height for each, one scale after another
    # Only a .cfg tells these: for each scale, over how many cells a centre may move; and that sizes are logarithms.
    reaches: tuple[float, ...] = ()
    exponential: bool = False


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, re.sub(r"[,;\[\]()]", " ", text).split()))


def _from_darknet(path: Path) -> Anchors:
    sections = re.split(r"^\s*\[(\w+)\]", re.sub(r"[#;].*", "", read_text(path)), flags=re.MULTILINE)
    bodies = [body for name, body in zip(sections[1::2], sections[2::2]) if name == "yolo"]
    layers = [dict(re.findall(r"^\s*(\w+)\s*=\s*(.*\S)", body, re.MULTILINE)) for body in bodies]
    if not layers:
        raise OffloadError(f"{path} has no [yolo] section.")
    sizes: list[float] = []
    for layer in layers:
        pairs = np.reshape(_numbers(layer["anchors"]), (-1, 2))
        sizes += (pairs[np.array(_numbers(layer["mask"]), int)] if "mask" in layer else pairs).ravel().tolist()
    reaches = tuple(float(layer.get("scale_x_y", 1)) for layer in layers)
    return Anchors(tuple(sizes), reaches, not int(layers[0].get("new_coords", 0)))


def _from_file(path: Path) -> Anchors:
    if not path.is_file():
        raise OffloadError(f"There is no file {path}. {_WAYS}")
    with malformed(str(path)):
        if path.suffix.lower() == ".cfg":
            return _from_darknet(path)
        if path.suffix.lower() not in YAML_SUFFIXES:
            return Anchors(_numbers(read_text(path)))
        if not isinstance(listed := read_yaml(path).get("anchors"), list):
            raise OffloadError(f"{path} lists no anchors; its training may have chosen them. {_WAYS}")
        return Anchors(tuple(np.array(listed, float).ravel().tolist()))


def read_anchors(given: Any) -> Anchors:
    """`given` is a path, or numbers: as text, or in lists."""
    is_numbers = isinstance(given, str) and _NUMBERS.fullmatch(given)
    if isinstance(given, (str, os.PathLike)) and not is_numbers:
        anchors = _from_file(Path(given))
    else:
        try:
            anchors = Anchors(_numbers(given) if is_numbers else tuple(np.array(given, float).ravel().tolist()))
        except (TypeError, ValueError):
            raise OffloadError(f"{given!r:.80} are no anchors. {_WAYS}") from None
    if not anchors.sizes or len(anchors.sizes) % 2 or not all(0 < size < math.inf for size in anchors.sizes):
        raise OffloadError(f"Anchors are pairs of positive numbers, and these are {anchors.sizes!r:.80}. {_WAYS}")
    return anchors
