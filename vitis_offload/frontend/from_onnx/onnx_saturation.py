"""Finds the activations of a quantized ONNX model whose saturation changes what it computes.

ONNX Runtime's quantizer drops a Clip and leaves its work to the next QuantizeLinear, and training leans on saturation
too. The file does not say where, and a clamp on every tensor would cost the DPU a layer for each. So data decides.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from vitis_offload.frontend.from_onnx.onnx_node import session
from vitis_offload.frontend.from_onnx.onnx_quantized import Grid

_ROUNDING_POWER = 1 / 12  # in steps squared
_TOLERATED = 4  # times that: what the DPU's own steps, which are up to twice as large, add anyway


def within_range(example: np.ndarray, grid: Grid) -> np.ndarray:
    """A made-up input, spread over the range that the model was quantized for."""
    if not np.isfinite(grid.high - grid.low):
        return example
    return np.interp(example, (-np.abs(example).max(), np.abs(example).max()), (grid.low, grid.high)).astype(
        example.dtype
    )


def saturating(quantized: Any, grids: Mapping[str, Grid], samples: Iterable[Mapping[str, np.ndarray]]) -> set[str]:
    """Those that lose more to saturation, on these samples, than to rounding."""
    grids = {name: grid for name, grid in grids.items() if grid.scale and not grid.is_narrow}
    sources: Sequence[str] = list(dict.fromkeys(grid.source for grid in grids.values()))
    if not sources:
        return set()
    probe = onnx.ModelProto()
    probe.CopyFrom(quantized)
    del probe.graph.output[:]
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, sources))
    runtime, losses = session(probe), {name: list[float]() for name in grids}
    for sample in samples:
        values = dict(zip(sources, runtime.run(None, dict(sample))))
        for name, grid in grids.items():
            x = values[grid.source].astype(np.float32)
            x = np.maximum(x, 0) if grid.is_rectified else x
            losses[name].append(float(np.square((x - x.clip(grid.low, grid.high)) / grid.scale).mean()))
    return {name for name, loss in losses.items() if loss and np.mean(loss) > _TOLERATED * _ROUNDING_POWER}
