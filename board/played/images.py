"""The boards' images as they ship, from their sources. The table in board/README.md is tested against this."""

from __future__ import annotations

from typing import NamedTuple

_UBUNTU_SKIPS = "usr/lib/python3/site-packages"


class Image(NamedTuple):
    name: str
    vart: str  # the folder of its Python modules
    python: str
    numpy: str
    opencv: str
    is_pynq: bool = False  # its Python does not search that folder, and it has no DPU until an overlay is loaded
    has_xmutil: bool = False


PETALINUX = Image("PetaLinux 2022.2", "usr/lib/python3.9/site-packages", "3.9", "1.21", "4.5.2, with GStreamer")
PYNQ_2_5 = Image("DPU-PYNQ 2.5", _UBUNTU_SKIPS, "3.10", "1.21", "4.5.4, with GStreamer", is_pynq=True)
PYNQ_3_5 = PYNQ_2_5._replace(name="DPU-PYNQ 3.5")
KRIA_PYNQ = Image("Kria-PYNQ", _UBUNTU_SKIPS, "3.10", "2", "pip's latest", is_pynq=True, has_xmutil=True)
IMAGES = (PETALINUX, PYNQ_2_5, PYNQ_3_5, KRIA_PYNQ)
