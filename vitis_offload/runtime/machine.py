"""Facts about the computer that we are running on."""

from __future__ import annotations

import importlib.util
import platform
import sys
from pathlib import Path


def _text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def is_arm() -> bool:
    return platform.machine() == "aarch64"


def is_zynq() -> bool:
    return "xlnx" in _text("/proc/device-tree/compatible")


def has_avx2() -> bool:
    return {"avx2", "fma", "bmi2"} <= set(_text("/proc/cpuinfo").split())


def has_module(name: str) -> bool:
    """Without importing it. A mere folder of that name does not count."""
    if name in sys.modules:
        return sys.modules[name] is not None
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None
