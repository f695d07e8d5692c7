"""Which attention blocks and norms int8 serves too badly for them to stay on the DPU."""

from __future__ import annotations

from vitis_offload.ops import Composite
from vitis_offload.ops.base.patterns import Unsupported
from vitis_offload.partitioning import reasons
from vitis_offload.pipeline.calibrate.calibration import Calibration

_LEAST_DECIBELS = 18.0  # of the block itself; a sound one has 24 or more
_FELT_NOISE = 2e-3  # at the outputs, over their signal: 27 dB


class TooInexact(Exception):
    """The build must start again, with these blocks on the CPU."""

    def __init__(self, blocks: dict[str, Unsupported]) -> None:
        super().__init__(f"{len(blocks)} attention block(s) or norm(s) would be too inexact in int8")
        self.blocks = blocks


def check_blocks(calibration: Calibration, outputs_are_bad: bool) -> None:
    """If the outputs are bad and no block is to blame, all go: the sums between them are then in float too."""
    measured = {
        layer.block: calibration.errors[name][layer.name]
        for name, result in calibration.subgraphs.items()
        for layer in result.exact.of(Composite)
        if layer.block
    }
    blamed = {
        block: reasons.too_inexact(errors["sqnr_db"])
        for block, errors in measured.items()
        if errors["sqnr_db"] < _LEAST_DECIBELS and errors["noise"] > _FELT_NOISE
    }
    if blocks := blamed or dict.fromkeys(measured if outputs_are_bad else (), reasons.SPOILS_THE_OUTPUTS):
        raise TooInexact(blocks)
