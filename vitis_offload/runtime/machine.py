"""Facts about the computer that we are running on."""

from __future__ import annotations

import importlib.util
import os
import platform
import sys
from pathlib import Path


def system_path(name: str) -> Path:
    """One of the board's own files. A stand-in board keeps them under OFFLOAD_SYSTEM_ROOT."""
    return Path(os.environ.get("OFFLOAD_SYSTEM_ROOT") or "/", name)


def text_of(path: str | Path) -> str:
    """Empty if it cannot be read."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def is_arm() -> bool:
    return platform.machine() == "aarch64"


def is_zynq() -> bool:
    return "xlnx" in text_of(system_path("proc/device-tree/compatible"))


def has_avx2() -> bool:
    return {"avx2", "fma", "bmi2"} <= set(text_of("/proc/cpuinfo").split())


def has_module(name: str) -> bool:
    """Without importing it. A mere folder of that name does not count."""
    if name in sys.modules:
        return sys.modules[name] is not None
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None
