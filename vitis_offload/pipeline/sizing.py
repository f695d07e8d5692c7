"""`inspect --target all`: one model on each size of DPU, for someone who designs a board."""

from __future__ import annotations

from vitis_offload.bundle.reports import Sized
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.pipeline.analysis import Analysis

# What one core takes of the FPGA, from AMD's PG338: LUTs, DSP slices, and block RAMs with low and with high RAM usage.
_FOOTPRINTS = {
    "B512": (26_922, 118, 72, 88),
    "B800": (29_721, 166, 90, 108),
    "B1024": (34_074, 230, 104, 136),
    "B1152": (32_169, 222, 121, 143),
    "B1600": (38_418, 326, 126, 162),
    "B2304": (42_127, 438, 165, 209),
    "B3136": (46_714, 566, 208, 260),
    "B4096": (52_161, 710, 255, 315),
}


def on_each_size(analysis: Analysis) -> list[Sized]:
    rows: list[Sized] = []
    for name, (luts, dsps, *block_rams) in _FOOTPRINTS.items():
        report = analysis.on(resolve_target(name)).report(suggesting=False)
        facts: Sized = {
            "size": name,
            "subgraphs": len(report["subgraphs"]),
            "estimate": report["estimate"],
            "stream": report["stream"],
            "luts": luts,
            "dsps": dsps,
            "block_rams": block_rams,
        }
        rows.append(facts)
    return rows
