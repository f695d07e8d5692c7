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

from vitis_offload.report.fitting_cost import CYCLES, FACTORS
from vitis_offload.vision_core import compiling

SOURCES = ("fit.cpp", "resize_opencv.cpp", "resize_reduced.cpp")
ITERATIONS = 200
# The pixels or values of one turn of each loop.
UNITS = {"pick_and_look_up": 4, "average": 4, "mix": 4, "look_up": 4, "weigh_down": 64, "weigh_across": 8}
UNITS |= {f"average_across_{factor}": 4 for factor in FACTORS} | {f"sum_down_{factor}": 32 for factor in FACTORS}
UNITS |= {"apply_lines": 16, "as_bytes": 20, "average_row_2": 20, "average_row_3": 20}
ENDS = "_ends"  # of the function that is named before it: all but its loop


def main_loop(assembly: str, name: str) -> list[str]:
    """The longest block of the function that branches to its own start."""
    body = assembly.partition(f"\nvision_{name}:")[2].partition(".Lfunc_end")[0]
    loops = re.findall(r"^(\.LBB\w+):[^\n]*\n((?:(?!\.LBB)[^\n]*\n)*?\s+(?:b\.\w+|cbn?z[^,]*,)\s+\1)$", body, re.M)
    lines = (text.splitlines() for _, text in loops)
    return max(([x for x in block if not x.strip().startswith((".", "//"))] for block in lines), key=len)


def around_the_loop(assembly: str, name: str) -> list[str]:
    lines = assembly.partition(f"\nvision_{name}:")[2].partition(".Lfunc_end")[0].splitlines()
    code = "\n".join(x for x in lines if x.strip() and not x.strip().startswith((".", "ret")))
    return code.replace("\n".join(main_loop(assembly, name)) + "\n", "").splitlines()


def counted_cycles(lines: list[str], iterations: int) -> float:
    words = ["llvm-mca", "-mtriple=aarch64", "-mcpu=cortex-a53", f"-iterations={iterations}", "-all-views=0"]
    code = "\n".join([*lines, ""])
    said = subprocess.run([*words, "-summary-view"], input=code, capture_output=True, text=True, check=True).stdout
    return int(said.partition("Total Cycles:")[2].split()[0]) / iterations


def cycles(lines: list[str]) -> float:
    return counted_cycles([*(f"{label}:" for label in re.findall(r"\.LBB\w+", lines[-1])), *lines], ITERATIONS)


def main() -> None:
    folder = Path(__file__).resolve().parents[1] / "vitis_offload/c/src/vision"
    assembly, undercharged = "", False
    with tempfile.TemporaryDirectory() as work:
        for name in SOURCES:
            words = [*compiling("aarch64"), "-S", "-o", f"{work}/{name}.s", str(folder / name)]
            subprocess.run(words, capture_output=True, check=True)
            assembly += re.sub(r"\s*//.*", "", Path(work, f"{name}.s").read_text())
    for name, charged in CYCLES.items():
        function = name.removesuffix(ENDS)
        loop = (main_loop if name == function else around_the_loop)(assembly, function)
        each = cycles(loop) / UNITS[function]
        print(f"{name:<20}{len(loop):4} instructions {each:7.2f} cycles for each unit, charged {charged}")
        undercharged |= round(each, 2) > charged
    sys.exit(undercharged)


if __name__ == "__main__":
    main()
