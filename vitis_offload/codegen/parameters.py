"""Loads weights and biases when they are first needed and are not still in their banks."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vitis_offload.codegen.banks import ParameterRing
from vitis_offload.codegen.ddr import Constants
from vitis_offload.dpu.isa import Instruction
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Filters
from vitis_offload.graph.views import CONSTANTS


class ParameterLoader:
    """Each method returns the line at which the parameters start."""

    def __init__(self, target: Target, constants: Constants, add: Callable[[Instruction], None]) -> None:
        self.target, self.constants, self.add = target, constants, add
        self._conv, self._alu, self._bias = (ParameterRing(target.bank_depth) for _ in range(3))

    def _load(self, bank: int, line: int, address: int, length: int, channels: int) -> None:
        self.add(
            Instruction(
                "LOAD",
                bank_id=bank,
                bank_addr=line,
                length=length,
                channel=channels,
                jump_read=channels,
                jump_write=self.target.lines(channels),
                reg_id=CONSTANTS,
                ddr_addr=address,
            )
        )

    def bias(self, filters: Filters) -> int:
        line, missing = self._bias.find(filters, self.target.lines(len(filters.bias)))
        if missing:
            self._load(self.target.bias_bank, line, self.constants.address(filters.bias), 1, len(filters.bias))
        return line

    def depthwise(self, filters: Filters) -> int:
        channels, taps = len(filters.weights), filters.weights[0].size
        line, missing = self._alu.find(filters, taps * self.target.lines(channels))
        if missing:
            address = self.constants.address(filters.weights.reshape(channels, taps).T)
            self._load(self.target.alu_weight_bank, line, address, taps, channels)
        return line

    def block(self, filters: Filters, block: int, channels: range) -> int:
        """One CONV's filters, each widened with zeros to these input channels."""
        _, height, width, reach = filters.weights.shape
        line, missing = self._conv.find((filters, block), height * width * self.target.lines(len(channels)))
        if missing:
            lanes = slice(block * self.target.channels, (block + 1) * self.target.channels)
            weights = filters.weights[lanes]
            if reach < len(channels):
                narrow, weights = weights, np.zeros((len(weights), height, width, len(channels)), np.int8)
                for lane, start in enumerate(filters.starts[lanes] - channels.start):
                    weights[lane, :, :, start : start + reach] = narrow[lane]
            address = self.constants.address(weights)
            for lane, one in enumerate(weights):
                self._load(
                    self.target.weight_bank + lane, line, address + lane * one.size, height * width, len(channels)
                )
        return line
