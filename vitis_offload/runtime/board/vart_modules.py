"""VART's Python modules, wherever a board's image keeps them."""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder
from typing import Any

from vitis_offload.errors import DeviceError, first_line
from vitis_offload.runtime import machine

# AMD's packages for PYNQ and Kria-PYNQ put them here, where Ubuntu's Python does not look.
_UNSEARCHED = "usr/lib/python3/site-packages"
_NO_DPU = "To run without a DPU, pass --device simulator."
MISSING = (
    f"VART is missing: `vart` and `xir` are neither on this Python's path nor in /{_UNSEARCHED}. Use a board image "
    f"with Vitis AI 2.5 or later; on PYNQ, install DPU-PYNQ. {_NO_DPU}"
)


def is_installed() -> bool:
    """Without importing it. From here on, Python looks where it is."""
    folder = str(machine.system_path(_UNSEARCHED))
    if any(not machine.has_module(name) and PathFinder.find_spec(name, [folder]) for name in ("vart", "xir")):
        sys.path.append(folder)
    return machine.has_module("vart")


def modules() -> tuple[Any, Any]:
    if not is_installed():
        raise DeviceError(MISSING)
    try:
        import vart
        import xir
    except ImportError as error:
        raise DeviceError(
            f"VART is installed, but {sys.executable} cannot load it ({first_line(error)}). Use the image's own "
            f"Python; on PYNQ, run `source /etc/profile.d/pynq_venv.sh` first, in bash, as root. {_NO_DPU}"
        ) from None
    return vart, xir
