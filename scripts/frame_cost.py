#!/usr/bin/env python
"""The Cortex-A53's cycles for each loop that fits a frame, by llvm-mca, beside those that the estimates use.

Exits with 1 if report/fitting_cost.py charges a loop less than this. Needs Debian's llvm.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from vitis_offload.report.fitting_cost import CYCLES
from vitis_offload.vision_core import compiling

SOURCES = ("fit.cpp", "resize_opencv.cpp", "resize_pillow.cpp")
ITERATIONS = 200
# For a loop that is unrolled by hand, the units of one turn. For the others, the bytes that one unit stores.
UNITS = {"pick_and_look_up": 4, "average": 4, "mix": 4, "look_up": 4, "filter_across": 4}
STORED = {"widen": 4, "narrow": 1, "filter_down": 4}
REGISTER_BYTES = {"q": 16, "d": 8, "s": 4, "x": 8, "w": 4}


def main_loop(assembly: str, name: str) -> list[str]:
    """The longest block of the function that branches to its own start."""
    body = assembly.partition(f"\nvision_{name}:")[2].partition(".Lfunc_end")[0]
    loops = re.findall(r"^(\.LBB\w+):[^\n]*\n((?:(?!\.LBB)[^\n]*\n)*?\s+(?:b\.\w+|cbn?z[^,]*,)\s+\1)$", body, re.M)
    lines = (text.splitlines() for _, text in loops)
    return max(([x for x in block if not x.strip().startswith((".", "//"))] for block in lines), key=len)


def stored_bytes(line: str) -> int:
    operation, register = [*line.replace("{", "").split(), ""][:2]
    if re.fullmatch(r"st[1-4]", operation):
        return int(operation[2]) * (16 if register.endswith(("16b,", "4s,", "16b", "4s")) else 8)
    return {"str": 1, "stur": 1, "stp": 2}.get(operation, 0) * REGISTER_BYTES.get(register[:1], 0)


def cycles(loop: list[str]) -> float:
    code = "\n".join([f"{loop[-1].split()[-1]}:", *loop, ""])
    words = ["llvm-mca", "-mtriple=aarch64", "-mcpu=cortex-a53", f"-iterations={ITERATIONS}"]
    said = subprocess.run(words, input=code, capture_output=True, text=True, check=True).stdout
    return int(said.partition("Total Cycles:")[2].split()[0]) / ITERATIONS


def main() -> None:
    folder = Path(__file__).resolve().parents[1] / "vitis_offload/c/src/vision"
    assembly, undercharged = "", False
    with tempfile.TemporaryDirectory() as work:
        for name in SOURCES:
            words = [*compiling("aarch64"), "-S", "-o", f"{work}/{name}.s", str(folder / name)]
            subprocess.run(words, capture_output=True, check=True)
            assembly += re.sub(r"\s*//.*", "", Path(work, f"{name}.s").read_text())
    for name, charged in CYCLES.items():
        loop = main_loop(assembly, name)
        each = cycles(loop) / (UNITS.get(name) or sum(map(stored_bytes, loop)) / STORED[name])
        print(f"{name:<14}{len(loop):4} instructions {each:7.2f} cycles for each unit, charged {charged}")
        undercharged |= each > charged
    sys.exit(undercharged)


if __name__ == "__main__":
    main()
