"""Instructions of one engine that may be under way together, and whether one depends on another.

The conv engine seems to take further CONVs before one has ended. In AMD's programs, a CONV that depends on either of
the two before it always waits for another engine's token. In ours, that token has been on its way since they ended.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vitis_offload.dpu.addressing import Block, Operation

CONVS_IN_FLIGHT = 2  # besides the one that starts

Places = list[tuple[int, int]]  # a bit for each of some banks, with a bit for each of their lines


@lru_cache(maxsize=4096)
def _line_bits(start: int, pixels: int, step: int, width: int, depth: int) -> int:
    first, bits = start % depth, _run_bits(pixels, step, width, depth)
    return (bits << first | bits >> depth - first) & (1 << depth) - 1


@lru_cache(maxsize=4096)
def _run_bits(pixels: int, step: int, width: int, depth: int) -> int:
    marked = np.zeros(depth, bool)
    marked[Block(slice(0), 0, pixels, step, width).lines(depth)] = True
    return int.from_bytes(np.packbits(marked, bitorder="little").tobytes(), "little")


def _places(blocks: Iterable[Block], depth: int) -> Places:
    return [((1 << b.banks.stop) - (1 << b.banks.start), _line_bits(*b[1:5], depth)) for b in blocks]


def meet(some: Places, others: Iterable[tuple[int, int]]) -> bool:
    for other_banks, other_lines in others:
        for banks, lines in some:
            if banks & other_banks and lines & other_lines:
                return True
    return False


class Footprint(NamedTuple):
    """In the banks. Only LOADs write parameters, so reading those never counts."""

    read: Places
    written: Places

    @classmethod
    def of(cls, operation: Operation, depth: int) -> Footprint:
        return cls(_places(operation.inputs, depth), _places(operation.outputs, depth))

    def depends_on(self, earlier: Footprint) -> bool:
        return meet(self.read, earlier.written) or meet(self.written, earlier.read + earlier.written)
