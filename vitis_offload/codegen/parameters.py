"""Loads weights and biases when they are first needed and are not still in their banks."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from vitis_offload.dpu.isa import Instruction, field_limit
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Filters
from vitis_offload.graph.views import CONSTANTS, View

# A LOAD's fixed cost would outweigh a short filter, so each bank gets its filters of several CONVs at once.
_SHORT_FILTER = 64  # lines
_LOAD_LINES = 256
_REPACKED_FILTER = 16  # from this length on, they are picked out of the weights as they lie where possible, to save DDR
_MAX_DDR_STEP = field_limit("LOAD", "jump_read")


def block_reaches(filters: Filters, width: int) -> tuple[list[int], list[int]]:
    """For each CONV's worth of filters, the first input line that they read and how many."""
    starts, blocks = filters.starts, np.arange(0, len(filters.starts), width)
    first = np.minimum.reduceat(starts, blocks) // width
    stop = -(-(np.maximum.reduceat(starts, blocks) + filters.shape[3]) // width)
    return first.tolist(), (stop - first).tolist()


def _lies_as_in_bank(filters: Filters, target: Target) -> bool:
    """Whether each filter's bytes in DDR are its lines, without padding between the taps."""
    return (filters.taps == 1 or filters.shape[3] % target.channels == 0) and not filters.starts.any()


def blocks_per_load(filters: Filters, filter_lines: int, target: Target) -> int:
    longest = _SHORT_FILTER if _lies_as_in_bank(filters, target) else 2 * _REPACKED_FILTER
    return min(_LOAD_LINES, target.bank_depth // 8) // filter_lines or 1 if filter_lines <= longest else 1


class ParameterRing:
    """A parameter bank, filled round and round. That reuses each line as late as possible, so loads can run ahead."""

    def __init__(self, depth: int) -> None:
        self._depth, self._filled = depth, 0
        self._starts: dict[Hashable, int] = {}

    def find(self, key: Hashable, lines: int) -> tuple[int, bool]:
        """The line at which these parameters lie, and whether they have yet to be loaded there."""
        missing = key not in self._starts or self._filled - self._starts[key] > self._depth
        if missing:
            self._starts[key] = self._filled
            self._filled += lines
        return self._starts[key] % self._depth, missing


class ParameterLoader:
    """Each method returns the line at which the parameters start."""

    def __init__(
        self, target: Target, address: Callable[[np.ndarray], int], add: Callable[[Instruction], None], merge: bool
    ) -> None:
        self.target, self.address, self.add, self.merge = target, address, add, merge
        self._conv, self._alu, self._bias = (ParameterRing(target.bank_depth) for _ in range(3))

    def _load(
        self, bank: int, line: int, address: int, length: int, channels: int, step: int = 0, region: int = CONSTANTS
    ) -> None:
        self.add(
            Instruction(
                "LOAD",
                bank_id=bank,
                bank_addr=line,
                length=length,
                channel=channels,
                jump_read=step or channels,
                jump_write=self.target.lines(channels),
                reg_id=region,
                ddr_addr=address,
            )
        )

    def bias(self, filters: Filters) -> int:
        line, missing = self._bias.find(filters, self.target.lines(len(filters.bias)))
        if missing:
            self._load(self.target.bias_bank, line, self.address(filters.bias), 1, len(filters.bias))
        return line

    def depthwise(self, filters: Filters) -> int:
        channels, taps = len(filters.weights), filters.weights[0].size
        line, missing = self._alu.find(filters, taps * self.target.lines(channels))
        if missing:
            address = self.address(filters.weights.reshape(channels, taps).T)
            self._load(self.target.alu_weight_bank, line, address, taps, channels)
        return line

    def _widened(self, filters: Filters, block: int, channels: range) -> np.ndarray:
        """One CONV's filters, each widened with zeros to these input channels."""
        lanes = slice(block * self.target.channels, (block + 1) * self.target.channels)
        narrow = filters.weights[lanes]
        if narrow.shape[3] == len(channels):
            return narrow
        weights = np.zeros((*narrow.shape[:3], len(channels)), np.int8)
        for lane, start in enumerate(filters.starts[lanes] - channels.start):
            weights[lane, :, :, start : start + narrow.shape[3]] = narrow[lane]
        return weights

    def _load_block(self, line: int, weights: np.ndarray) -> None:
        address, (_, height, width, channels) = self.address(weights), weights.shape
        lines, taps = self.target.lines(channels), height * width
        # Of a filter that fills over half of its bank, as much as can be loads beside the one before it.
        early = (self.target.bank_depth - taps * lines) // lines if self.merge else 0
        for part in filter(None, (range(taps)[:early], range(taps)[early:])):
            start = (line + part.start * lines) % self.target.bank_depth
            for lane, one in enumerate(weights):
                offset = lane * one.size + part.start * channels
                self._load(self.target.weight_bank + lane, start, address + offset, len(part), channels)

    def _load_in_place(self, line: int, weights: np.ndarray) -> None:
        address, size, lanes = self.address(weights), weights[0].size, self.target.channels
        for lane in range(lanes):
            count = len(weights[lane::lanes])
            self._load(self.target.weight_bank + lane, line, address + lane * size, count, size, lanes * size)

    def _load_tensor(self, line: int, view: View) -> None:
        """Each pixel is a filter. They go to the banks in turn."""
        lanes, channels, region = self.target.channels, view.shape[2], view.storage.region
        step = lanes * view.step * view.pitch
        for lane in range(min(lanes, view.width)):
            own = range(lane, view.width, lanes)
            runs = [own] if step <= _MAX_DDR_STEP else [own[at : at + 1] for at in range(len(own))]
            for at, run in enumerate(runs):
                start = (line + at * self.target.lines(channels)) % self.target.bank_depth
                bank, jump = self.target.weight_bank + lane, step if len(run) > 1 else 0
                self._load(bank, start, view.address(0, run), len(run), channels, jump, region)

    def _load_repacked(self, line: int, blocks: list[np.ndarray]) -> None:
        """Each of `blocks` is already whole lines wide."""
        width = self.target.channels
        banks = [np.concatenate([own[lane].ravel() for own in blocks if lane < len(own)]) for lane in range(width)]
        address = self.address(np.concatenate(banks))
        for lane, bank in enumerate(banks):
            self._load(self.target.weight_bank + lane, line, address, len(bank) // width, width)
            address += len(bank)

    def block(self, filters: Filters, block: int, reaches: tuple[list[int], list[int]], channels: int) -> int:
        """One CONV's filters, for an input of so many channels. `reaches` is from `block_reaches`."""
        (firsts, counts), width = reaches, self.target.channels
        taps = filters.taps
        together = blocks_per_load(filters, taps * max(counts), self.target) if self.merge else 1
        group = range(len(counts))[block - block % together :][:together]
        line, missing = self._conv.find((filters, group.start), taps * sum(counts[group.start : group.stop]))
        if missing:
            spans = {b: range(firsts[b] * width, (firsts[b] + counts[b]) * width) for b in group}
            if filters.tensor:
                own = range(filters.shape[0])[group.start * width : group.stop * width]
                self._load_tensor(line, filters.tensor.pick(columns=own))
            elif len(group) == 1:
                self._load_block(line, self._widened(filters, block, spans[block][: channels - spans[block].start]))
            elif taps * counts[0] >= _REPACKED_FILTER and _lies_as_in_bank(filters, self.target):
                self._load_in_place(line, filters.weights[group.start * width : group.stop * width])
            else:
                self._load_repacked(line, [self._widened(filters, *item) for item in spans.items()])
        return line + taps * sum(counts[group.start : block])
