#!/usr/bin/env python
"""Write docs/operators.md from the tables that the partitioner itself uses."""

from __future__ import annotations

from pathlib import Path

from vitis_offload.dpu.boards import resolve_target
from vitis_offload.ops.patterns import LIMITS, PATTERNS
from vitis_offload.rewrite.approximate import APPROXIMATIONS

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
TEXT = """# Operators

`scripts/operators_page.py` writes this page from the compiler's own tables. What the DPU cannot run falls back to the
CPU, and `offload inspect MODEL` says why. [models.md](models.md) has the results for torchvision.

## On the DPU

On float32 values with fixed shapes.

| Relax operator | What is taken |
|---|---|
{patterns}

Reshapes, permutes, slices, splits and gathers with constant indices are followed symbolically. A chain of them stays on
the DPU if it amounts to nothing, a channel shuffle or slice, a crop or sub-sampling, or a pixel shuffle or unshuffle.

## Limits

| Operator | Quantity | At most | Way out |
|---|---|--:|---|
{limits}

A filter may fill one bank: kernel area times lines in a pixel is at most 2048, and a pixel is at most 256 lines (4096
channels on B4096, 2048 on B512). A wider 1x1 convolution is folded into a larger kernel, which is exact. Any other is
split by channels; the DPU keeps no partial sums, so each part is rounded to int8 before the parts are added.

## Left on the CPU by choice

- DPU work with no convolution or dense layer next to it.
- An add or multiplication none of whose inputs is made in its own subgraph.
- Box decoding: arithmetic with constants after the last convolution, where one int8 scale would not serve.

## Rewrites that change the function

These apply only under `--allow`. `inspect` suggests those that would help, and the build reports the error of each.

| `--allow` | Change |
|---|---|
{approximations}
"""


def page() -> str:
    names: dict[str, list[str]] = {}
    for op, pattern in sorted(PATTERNS.items(), key=lambda item: item[1].__module__):
        names.setdefault(" ".join((pattern.__doc__ or "").split()), []).append(f"`{op}`")
    target, limits = resolve_target("B4096"), sorted(LIMITS, key=lambda limit: limit.operator)
    return TEXT.format(
        patterns="\n".join(f"| {', '.join(ops)} | {text} |" for text, ops in names.items()),
        limits="\n".join(f"| {x.operator} | {x.quantity} | {x.bound(target)} | {x.way_out} |" for x in limits),
        approximations="\n".join(f"| `{name}` | {entry.description} |" for name, entry in APPROXIMATIONS.items()),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
