"""The narrower limits of AMD's compiler, for `--compiler vai_c_xir`.

They come from AMD's manuals and open quantizer.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import ChannelMax, Concat, Conv, DepthToSpace, Pool, Remap, Select
from vitis_offload.ops.patterns import USE_NATIVE, require


def _check_conv(conv: Conv, target: Target) -> None:
    reach = [(size - 1) * step for size, step in zip(conv.size, conv.dilation)]
    pads = conv.pad + conv.far_pad
    require(
        all(pad <= most for pad, most in zip(pads, reach * 2)),
        "AMD's compiler takes no padding past the kernel, nor output_padding",
        USE_NATIVE,
    )
    require(
        not conv.is_depthwise or len(set(conv.dilation)) == 1,
        "AMD's compiler needs one dilation on both axes of a depthwise conv",
        USE_NATIVE,
    )
    if conv.is_depthwise:
        require(
            conv.shape[2] <= target.max_channels, f"{conv.shape[2]} channels is over {target.max_channels}", USE_NATIVE
        )


def check(layer: Layer, target: Target) -> None:
    if isinstance(layer, Conv):
        _check_conv(layer, target)
    elif isinstance(layer, Remap):
        form, depth = layer.quantized_form(), target.bank_depth
        scale = max(len(layer.rows) // layer.inputs[0].shape[0], len(layer.columns) // layer.inputs[0].shape[1])
        lines = -(-scale // target.rows) * scale * target.lines(layer.shape[2]) if form.type == "resize" else 0
        require(
            lines <= depth, f"AMD's compiler would need {lines} bank lines for this resize, over {depth}", USE_NATIVE
        )
    elif isinstance(layer, Concat):
        require(layer.axis == 2, "AMD's compiler concatenates only channels", USE_NATIVE)
    else:
        require(
            not isinstance(layer, ChannelMax), "AMD's quantizer does not quantize a maximum over channels", USE_NATIVE
        )
        require(
            not isinstance(layer, Pool) or layer.dilation == (1, 1), "AMD's compiler takes no dilated pool", USE_NATIVE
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
