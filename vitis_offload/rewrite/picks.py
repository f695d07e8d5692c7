"""Where a model keeps only a few pixels, such as its class token, the layers before make only those.

That saves their work, and lets the pixels that matter set their own ranges.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
from tvm import relax

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.source import Node
from vitis_offload.ops import Constant, Remap

_FEW = 1 / 8  # of the pixels, so that a crop of a map's border is left where it is


def pick_before_norm(node: Node) -> Node | None:
    """layer_norm(x)[:, 0] as layer_norm(x[:, 0])."""
    norm = node.args[0] if node.move else node
    if node.move is None or norm.op != "nn.layer_norm" or math.prod(node.shape) > _FEW * math.prod(norm.shape):
        return None
    channels = np.arange(norm.shape[-1])
    is_by_pixel = [axis % len(norm.shape) for axis in norm.attrs["axes"]] == [len(norm.shape) - 1]
    if not is_by_pixel or node.shape[-1:] != channels.shape:
        return None
    places = node.move(np.arange(math.prod(norm.shape)).reshape(norm.shape))
    if (places != places[..., :1] // len(channels) * len(channels) + channels).any():
        return None
    picked, attrs = replace(node, args=[norm.args[0], *node.args[1:]]), norm.attrs | {"axes": [-1]}
    build = partial(relax.op.nn.layer_norm, **{key: attrs[key] for key in ("axes", "epsilon", "center", "scale")})
    return replace(norm, args=[picked, *norm.args[1:]], shape=node.shape, attrs=attrs, build=build)


def _is_pick(remap: Remap) -> bool:
    return remap.moves_only_pixels and np.prod(remap.shape[:2]) <= _FEW * np.prod(remap.inputs[0].shape[:2])


def _picks_of(graph: LayerGraph) -> dict[Layer, Remap]:
    """The picks, and each layer that only one of them reads, by way of layers that treat all pixels alike."""
    users, wanted = graph.users(), dict[Layer, Remap]({x: x for x in graph.of(Remap) if _is_pick(x)})
    for layer in reversed(graph.layers):
        picks = {wanted.get(user) if user else None for user in users[layer]}
        if layer.is_pixelwise and len(picks) == 1 and (pick := picks.pop()):
            wanted[layer] = pick
    return wanted


def with_early_picks(graph: LayerGraph, notes: Counter[str]) -> LayerGraph:
    wanted = _picks_of(graph)

    def picked(source: Layer, pick: Remap) -> Layer:
        shape = (*pick.shape[:2], source.shape[2])
        if isinstance(source, Constant):
            return replace(source, shape=shape, data=pick.move(source.data))
        return replace(pick, inputs=[source], shape=shape)

    def narrowed(old: Layer, new: Layer) -> Layer:
        if not (pick := wanted.get(old)):
            return new
        if old is pick:
            return new.inputs[0] if wanted.get(old.inputs[0]) is pick else new
        notes["a layer made only the pixels that are kept"] += 1
        inputs = [x if wanted.get(was) is pick else picked(x, pick) for was, x in zip(old.inputs, new.inputs)]
        return replace(new, inputs=inputs, shape=(*pick.shape[:2], new.shape[2]))

    return graph.rebuilt(narrowed)
