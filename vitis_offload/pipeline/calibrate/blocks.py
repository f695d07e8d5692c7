"""Which attention blocks and norms int8 serves too badly for them to stay on the DPU."""

from __future__ import annotations

import numpy as np

from vitis_offload.graph.layer import ancestors
from vitis_offload.ops import Composite, Norm
from vitis_offload.ops.base.patterns import Unsupported
from vitis_offload.partitioning import reasons
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.calibrate.calibration import Calibration

_LEAST_DECIBELS = 18.0  # of the block itself; a sound one has 24 or more
_FELT_NOISE = 2e-3  # at the outputs, over their signal: 27 dB
_RUINOUS, _FELT_MS = 3, 20.0  # times a frame's promised time, and more than that
_MOST_BEFORE_A_NORM = 16  # convolutions. Behind a whole backbone, as in DETR, the levels are lost before any norm.
_MOVED_NOISE = 2 / 3  # of that of all blocks, so that a try gains up to 5 dB


class TooInexact(Exception):
    """The build must start again, from this analysis."""

    def __init__(self, analysis: Analysis) -> None:
        super().__init__(f"{len(analysis.inexact)} attention block(s) or norm(s) would be too inexact in int8")
        self.analysis = analysis


def _first_norms(calibration: Calibration) -> dict[str, Unsupported]:
    """Before these a dark frame has only a few of int8's levels, and after them as many as a bright one."""
    graph = next(graph for result in calibration.subgraphs.values() if (graph := result.exact).of(Norm))
    norms = set(graph.of(Norm))
    first = [norm for norm in norms if norms.isdisjoint(ancestors(norm.inputs, lambda layer: layer.inputs))]
    before = sum(layer.is_convolution for layer in ancestors(first, lambda layer: layer.inputs))
    blocks = [norm.block for norm in first if norm.block and before <= _MOST_BEFORE_A_NORM]
    return dict.fromkeys(blocks, reasons.FAILS_IN_THE_DARK)


def _inexact_blocks(calibration: Calibration, outputs_are_bad: bool, moved_before: int) -> dict[str, Unsupported]:
    """If the outputs are bad and no block is to blame, the noisiest go: the sums between them are then in float too.

    At least as many go as went before, which keeps the tries few.
    """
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
    if blamed or not outputs_are_bad or not measured:
        return blamed
    worst = sorted(measured, key=lambda block: -measured[block]["noise"])
    noise = np.cumsum([measured[block]["noise"] for block in worst])
    count = int(np.searchsorted(noise, _MOVED_NOISE * noise[-1])) + 1
    return dict.fromkeys(worst[: max(count, moved_before)], reasons.SPOILS_THE_OUTPUTS)


def try_again(first: Analysis, now: Analysis, calibration: Calibration, is_bad: bool, is_dark: bool) -> str:
    """Raises TooInexact if more blocks should go to the CPU. If that would ruin the speed, returns the choices."""
    blocks = _first_norms(calibration) if is_dark else _inexact_blocks(calibration, is_bad, len(now.inexact))
    if not blocks:
        return ""
    then = now.leaving_on_cpu(blocks)
    if then.frame_ms <= max(_RUINOUS * first.frame_ms, first.frame_ms + _FELT_MS):
        raise TooInexact(then)
    layers = [layer for result in calibration.subgraphs.values() for layer in result.exact.of(Composite)]
    every = {layer.block: reasons.SPOILS_THE_OUTPUTS for layer in layers if layer.block}
    return (
        f"Moving the worst {len(blocks)} block(s) to the CPU would take an estimated {then.frame_ms:.0f} ms a frame. "
        f"The choices:\n  --accept-loss     {now.frame_ms:5.0f} ms, with the accuracy above\n"
        f"  --attention cpu   {now.leaving_on_cpu(every).frame_ms:5.0f} ms, with attention and norms in float; "
        "its accuracy is not known until it is built"
    )
