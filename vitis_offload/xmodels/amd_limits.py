"""The narrower limits of AMD's compiler, for `--compiler vai_c_xir`.

They come from AMD's manuals and open quantizer.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import ChannelMax, Concat, Conv, DepthToSpace, Pool, Remap, Select
from vitis_offload.ops.patterns import require

_NATIVE = "Use --compiler native, which has no such limit."


def remap_form(layer: Remap) -> tuple[str, dict[str, object]] | None:
    """The quantizer's operator that does this, with its attributes."""
    height, width, channels = layer.inputs[0].shape
    tables = (layer.rows, layer.columns)
    if all(
        len(t) % n == 0 and np.array_equal(t, np.arange(len(t)) * n // len(t)) for t, n in zip(tables, (height, width))
    ):
        scale = [len(layer.columns) / width, len(layer.rows) / height]
        return "resize", {"mode": "NEAREST", "scale": scale, "align_corners": False, "half_pixel_centers": False}
    for mode in ("constant", "symmetric"):
        if amounts := layer.pad_amounts(mode):
            return "pad", {
                "paddings": [0, 0, *amounts[0], *amounts[1], 0, 0],
                "mode": mode.upper(),
                "constant_values": [0.0] * 8,
            }
    steps = [set(np.diff(table).tolist()) or {1} for table in tables]
    if all(len(step) == 1 and min(step) > 0 and table[0] >= 0 for step, table in zip(steps, tables)):
        begin, end = [int(table[0]) for table in tables], [int(table[-1]) + 1 for table in tables]
        return "strided_slice", {
            "begin": [0, *begin, 0],
            "end": [1, *end, channels],
            "strides": [1, *map(min, steps), 1],
        }
    return None


def _check_conv(conv: Conv, target: Target) -> None:
    reach = [(size - 1) * step for size, step in zip(conv.size, conv.dilation)]
    pads = conv.pad + conv.far_pad
    require(
        all(pad <= most for pad, most in zip(pads, reach * 2)),
        "AMD's compiler takes no padding past the kernel, nor output_padding",
        _NATIVE,
    )
    require(
        not conv.is_depthwise or len(set(conv.dilation)) == 1,
        "AMD's compiler needs one dilation on both axes of a depthwise conv",
        _NATIVE,
    )
    if conv.is_depthwise:
        require(
            conv.shape[2] <= target.max_channels, f"{conv.shape[2]} channels is over {target.max_channels}", _NATIVE
        )


def check(layer: Layer, target: Target) -> None:
    if isinstance(layer, Conv):
        _check_conv(layer, target)
    elif isinstance(layer, Remap):
        form = remap_form(layer)
        require(form, "AMD's compiler takes only pads, slices and nearest resizes by a whole factor", _NATIVE)
        scale = max(len(layer.rows) // layer.inputs[0].shape[0], len(layer.columns) // layer.inputs[0].shape[1])
        lines = -(-scale // target.rows) * scale * target.lines(layer.shape[2]) if form and form[0] == "resize" else 0
        require(lines <= 2048, f"AMD's compiler would need {lines} bank lines for this resize, over 2048", _NATIVE)
    elif isinstance(layer, Concat):
        require(layer.axis == 2, "AMD's compiler concatenates only channels", _NATIVE)
    else:
        require(not isinstance(layer, ChannelMax), "AMD's quantizer does not quantize a maximum over channels", _NATIVE)
        require(
            not isinstance(layer, Pool) or layer.dilation == (1, 1), "AMD's compiler takes no dilated pool", _NATIVE
        )


def _as_conv(layer: Layer, weights: np.ndarray, **geometry: tuple[int, int]) -> Conv:
    bias = np.zeros(len(weights), np.float32)
    return Conv(inputs=layer.inputs, shape=layer.shape, origin=layer.origin, weights=weights, bias=bias, **geometry)  # type: ignore[arg-type]


def _narrowed(_: Layer, layer: Layer) -> Layer:
    if isinstance(layer, Conv) and not layer.is_depthwise:
        return replace(layer, weights=layer.dense_weights(), groups=1)
    if isinstance(layer, Select) and not layer.is_slice:
        return _as_conv(layer, np.eye(layer.inputs[0].shape[2], dtype=np.float32)[layer.channels][:, None, None])
    if isinstance(layer, DepthToSpace):  # AMD's own pixel shuffle has been reported wrong on boards
        (rows, columns), count = layer.cell, layer.inputs[0].shape[2]
        weights = np.eye(count, dtype=np.float32).reshape(rows, columns, -1, count).transpose(2, 0, 1, 3)[:, ::-1, ::-1]
        return _as_conv(layer, np.ascontiguousarray(weights), upsample=layer.cell, pad=(rows - 1, columns - 1))
    return layer


def narrow(graph: LayerGraph) -> LayerGraph:
    """Grouped convolutions, channel shuffles and pixel shuffles become plain convolutions."""
    return graph.rebuilt(_narrowed)
