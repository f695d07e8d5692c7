"""Which earlier instructions each one must wait for, from the bank lines and DDR bytes that they share."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vitis_offload.dpu import addressing
from vitis_offload.dpu.addressing import Lines, Operation
from vitis_offload.dpu.isa import LOAD, LOAD_CONSTANT, MAX_REGION_BYTES, SAVE, Instruction
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError


class _Region:
    """Stamps for the stretches of a DDR region that are used, so that one far address costs no memory.

    One stamp stands for `grain` bytes, which every transfer moves together.
    """

    def __init__(self, spans: list[tuple[int, int]], grain: int) -> None:
        self._grain = grain
        merged: list[list[int]] = []
        for start, end in sorted(spans):
            if merged and start <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], end)
            else:
                merged.append([start, end])
        self._starts = [start for start, _ in merged]
        self._stamps = [np.zeros((2, (end - start) // grain), np.int32) for start, end in merged]

    def stamps(self, engine: int, address: int, pixels: int, step: int, size: int) -> np.ndarray:
        """Those that an engine has left on the bytes of a transfer."""
        index, grain = bisect.bisect_right(self._starts, address) - 1, self._grain
        offset = (address - self._starts[index]) // grain
        return addressing.strided(self._stamps[index][engine], offset, pixels, step // grain, size // grain)


class _Stamps:
    """For each queue and bank line, the last instruction that did one kind of thing to it, counted from 1."""

    def __init__(self, target: Target, queues: int) -> None:
        self._lines = np.zeros((queues, target.bias_bank + 1, target.bank_depth), np.int32)
        # The same for whole sets of banks: each group of feature maps, the conv weights, and the other two.
        groups: list[dict[int, int]] = [{} for _ in range(target.weight_bank // target.rows)]
        weights: dict[int, int] = {}
        self._latest = [*(own for own in groups for _ in range(target.rows)), *[weights] * target.channels, {}, {}]

    def mark(self, queue: int, banks: slice, lines: Lines, stamp: int) -> None:
        self._lines[queue, banks, lines] = self._latest[banks.start][queue] = stamp

    def collect(self, banks: slice, lines: Lines, found: list[int]) -> None:
        """Raise each queue's entry of `found` to its last stamp on these lines."""
        for queue, latest in self._latest[banks.start].items():
            if latest > found[queue]:
                found[queue] = max(found[queue], int(np.maximum.reduce(self._lines[queue, banks, lines], None)))


class _Tracker:
    def __init__(self, target: Target, queues: int, written_regions: dict[int, _Region], strict: bool) -> None:
        self.target, self.strict, self.ddr = target, strict, written_regions
        self._written, self._used = _Stamps(target, queues), _Stamps(target, queues)
        self._followed = [[0] * queues for _ in range(queues)]  # what each queue has had to follow so far

    def visit(self, operation: Operation, queue: int) -> list[int]:
        stamp, found = operation.position + 1, self._followed[queue]
        found[queue] = stamp
        before = found[:]
        for block in filter(None, (*operation.inputs, operation.weights, operation.bias)):
            lines = block.lines(self.target.bank_depth)
            self._written.collect(block.banks, lines, found)
            self._used.mark(queue, block.banks, lines, stamp)
        for block in operation.outputs:
            lines = block.lines(self.target.bank_depth)
            self._used.collect(block.banks, lines, found)
            self._used.mark(queue, block.banks, lines, stamp)
            self._written.mark(queue, block.banks, lines, stamp)
        if operation.fields.get("reg_id") in self.ddr and operation.fields.get("broadcast") != LOAD_CONSTANT:
            self._visit_ddr(operation, found, stamp)
        return [now - 1 for now, then in zip(found, before) if now > then]

    def _visit_ddr(self, operation: Operation, found: list[int], stamp: int) -> None:
        own, other = (LOAD, SAVE) if operation.op == "LOAD" else (SAVE, LOAD)
        address, pixels, step, size = addressing.ddr_pixels(operation)
        if step <= size:
            mask = addressing.masked_bytes(operation.fields, self.target) if own == LOAD and not self.strict else None
            head, tail = (0, 0) if mask is None else (int(mask[0].argmin()), int(mask[-1, ::-1].argmin()))
            address, pixels, size = address + head, 1, max(1, (pixels - 1) * step + size - head - tail)
        region = self.ddr[operation.fields["reg_id"]]
        found[other] = max(found[other], int(region.stamps(other, address, pixels, step, size).max()))
        region.stamps(own, address, pixels, step, size)[:] = stamp


def _written_regions(instructions: list[Instruction]) -> dict[int, _Region]:
    spans: dict[int, list[tuple[int, int]]] = {}
    grains: dict[int, int] = {}
    for ins in instructions:
        if ins.op in ("LOAD", "SAVE"):
            f = ins.fields
            region, step = f["reg_id"], f["jump_read" if ins.op == "LOAD" else "jump_write"]
            end = f["ddr_addr"] + f["length"] * step + f["channel"]
            if end - step > MAX_REGION_BYTES:
                raise OffloadError(f"A {ins.op} reaches byte {end - step:,} of a region, beyond what a DPU addresses.")
            spans.setdefault(region, []).append((f["ddr_addr"], end))
            bytewise = f["argmax"] if ins.op == "SAVE" else f["pad_start"] or f["pad_end"] or f["pad_idx"] > 1
            grains[region] = 1 if bytewise else math.gcd(grains.get(region, 0), f["ddr_addr"], step, f["channel"])
    written = {ins.fields["reg_id"] for ins in instructions if ins.op == "SAVE"}
    return {region: _Region(spans[region], grains[region]) for region in written}


def conflicts(
    instructions: list[Instruction],
    target: Target,
    queues: Sequence[int] | None = None,
    strict: bool = False,
    operations: Iterable[Operation] | None = None,
) -> Iterator[tuple[int, list[int]]]:
    """For each instruction that does work: its position, and the last one of each other queue that it conflicts with.

    Those are left out that an earlier instruction of its own queue already had to follow.
    A queue is an engine, unless `queues` says otherwise. LOADs of regions that are written must stay in queue 0.
    With `strict`, bytes that a LOAD fetches only to mask them count as read. `operations` saves resolving them again.
    """
    queues = [instruction.engine for instruction in instructions] if queues is None else queues
    tracker = _Tracker(target, max(3, max(queues, default=0)) + 1, _written_regions(instructions), strict)
    for operation in operations or addressing.resolve(instructions, target):
        yield operation.position, tracker.visit(operation, queues[operation.position])
