"""Which earlier instructions each one must wait for, from the bank lines and DDR bytes that they share."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence

import numpy as np

from vitis_offload.dpu import addressing
from vitis_offload.dpu.addressing import Operation
from vitis_offload.dpu.isa import LOAD, LOAD_CONSTANT, MAX_REGION_BYTES, SAVE, Instruction
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError


class _Region:
    """Stamps for the stretches of a DDR region that are used, so that one far address costs no memory."""

    def __init__(self, spans: list[tuple[int, int]]) -> None:
        merged: list[list[int]] = []
        for start, end in sorted(spans):
            if merged and start <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], end)
            else:
                merged.append([start, end])
        self._starts = [start for start, _ in merged]
        self._stamps = [np.zeros((2, end - start), np.int32) for start, end in merged]

    def around(self, address: int) -> tuple[np.ndarray, int]:
        """The stamps of the stretch that holds the address, and its offset in them."""
        index = bisect.bisect_right(self._starts, address) - 1
        return self._stamps[index], address - self._starts[index]


class _Tracker:
    """For each bank line and DDR byte, the last instruction of each queue that used it, counted from 1."""

    def __init__(self, target: Target, queues: int, written_regions: dict[int, _Region], strict: bool) -> None:
        self.target, self.strict = target, strict
        self.queues = queues
        self.written = np.zeros((queues, target.bias_bank + 1, target.bank_depth), np.int32)
        self.used = np.zeros_like(self.written)
        self.ddr = written_regions
        self._loaders: set[int] = set()  # the queues that have loaded parameters

    def visit(self, operation: Operation, queue: int) -> list[int]:
        stamp = operation.position + 1
        found = [[0] * self.queues]
        for block in operation.inputs:
            banks, lines = block.banks, block.lines(self.target.bank_depth)
            found.append(self.written[:, banks, lines].max(axis=(1, 2)).tolist())
            self.used[queue, banks, lines] = stamp
        for block in filter(None, (operation.weights, operation.bias)):
            banks, lines = block.banks, block.lines(self.target.bank_depth)
            for loader in self._loaders:
                found[0][loader] = max(found[0][loader], int(self.written[loader, banks, lines].max()))
            self.used[queue, banks, lines] = stamp
        if operation.op == "LOAD" and operation.fields["bank_id"] >= self.target.weight_bank:
            self._loaders.add(queue)
        for block in operation.outputs:
            banks, lines = block.banks, block.lines(self.target.bank_depth)
            found.append(self.used[:, banks, lines].max(axis=(1, 2)).tolist())
            self.used[queue, banks, lines] = self.written[queue, banks, lines] = stamp
        if operation.fields.get("reg_id") in self.ddr and operation.fields.get("broadcast") != LOAD_CONSTANT:
            self._visit_ddr(operation, found[0], stamp)
        return [max(column) - 1 for column in zip(*found)]

    def _visit_ddr(self, operation: Operation, found: list[int], stamp: int) -> None:
        own, other = (LOAD, SAVE) if operation.op == "LOAD" else (SAVE, LOAD)
        address, pixels, step, size = addressing.ddr_pixels(operation)
        if step <= size:
            mask = addressing.masked_bytes(operation.fields, self.target) if own == LOAD and not self.strict else None
            head, tail = (0, 0) if mask is None else (int(mask[0].argmin()), int(mask[-1, ::-1].argmin()))
            address, pixels, size = address + head, 1, max(1, (pixels - 1) * step + size - head - tail)
        stamps, address = self.ddr[operation.fields["reg_id"]].around(address)
        found[other] = int(addressing.strided(stamps[other], address, pixels, step, size).max())
        addressing.strided(stamps[own], address, pixels, step, size)[:] = stamp


def conflicts(
    instructions: list[Instruction], target: Target, queues: Sequence[int] | None = None, strict: bool = False
) -> Iterator[tuple[int, list[int]]]:
    """For each instruction that does work: its position, and the last one of each queue that it conflicts with, or -1.

    A queue is an engine, unless `queues` says otherwise. LOADs of regions that are written must stay in queue 0.
    With `strict`, bytes that a LOAD fetches only to mask them count as read.
    """
    queues = [instruction.engine for instruction in instructions] if queues is None else queues
    spans: dict[int, list[tuple[int, int]]] = {}
    for ins in instructions:
        if ins.op in ("LOAD", "SAVE"):
            f = ins.fields
            step = f["jump_read" if ins.op == "LOAD" else "jump_write"]
            end = f["ddr_addr"] + f["length"] * step + f["channel"]
            if end - step > MAX_REGION_BYTES:
                raise OffloadError(f"A {ins.op} reaches byte {end - step:,} of a region, beyond what a DPU addresses.")
            spans.setdefault(f["reg_id"], []).append((f["ddr_addr"], end))
    written = {ins.fields["reg_id"] for ins in instructions if ins.op == "SAVE"}
    tracker = _Tracker(
        target, max(3, max(queues, default=0)) + 1, {region: _Region(spans[region]) for region in written}, strict
    )
    for operation in addressing.resolve(instructions, target):
        yield operation.position, tracker.visit(operation, queues[operation.position])
