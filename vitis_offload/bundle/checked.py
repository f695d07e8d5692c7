"""Reads plain values from a file's JSON. Anything amiss raises TypeError or ValueError."""

from __future__ import annotations

import math
import re
from typing import Any

from vitis_offload.errors import OffloadError

_LARGEST_TENSOR = 1 << 31


def typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{value!r:.40} is not of type {kind.__name__}")
    return value


def number(value: Any, least: int = 0, most: int = 1 << 48) -> int:
    if not least <= typed(value, int) <= most:
        raise ValueError(f"{value} is outside {least}..{most}")
    return value


def texts(values: Any) -> list[str]:
    return [typed(value, str) for value in typed(values, list)]


def shape_of(values: Any) -> tuple[int, ...]:
    shape = tuple(number(size, 1) for size in typed(values, list))
    number(len(shape), 0, 16)
    number(math.prod(shape), 1, _LARGEST_TENSOR)
    return shape


def plain_path(text: Any) -> str:
    if not all(re.fullmatch(r"[\w+-][\w.+-]{0,200}", part, re.ASCII) for part in typed(text, str).split("/")):
        raise OffloadError(f"The manifest names the file {text[:80]!r}, which is not a plain path inside the bundle.")
    return text


def pair(values: Any) -> tuple[float, float]:
    x, y = map(float, typed(values, list))
    return x, y
