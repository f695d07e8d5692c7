"""Turns a transformer's residual stream by an orthogonal matrix, which spreads its few large channels over all.

A norm sees only a pixel's length and mean, and the turn keeps both. So it folds into the weights that write and read
the stream, and costs no cycles. The idea is QuaRot's (Ashkboos et al., 2024).
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, fields, replace

import numpy as np

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.stages import components
from vitis_offload.ops import Add, Concat, Constant, Conv, Norm

_NORMS_FOR_A_CONVOLUTION = 4  # that a stream must have to be turned, and for each end that no weights can turn


def _passes(layer: Layer) -> bool:
    """Whether turning its inputs turns its output."""
    if isinstance(layer, Add):
        return not layer.relu and all(x.shape[2] == layer.shape[2] for x in layer.inputs)
    if isinstance(layer, Concat):
        return layer.axis != 2
    return not layer.groups if isinstance(layer, Norm) else layer.moves_only_pixels


def _is_dense(layer: Layer | None) -> bool:
    return isinstance(layer, Conv) and layer.groups == 1


def _can_write(layer: Layer) -> bool:
    return _passes(layer) or layer.is_constant or (_is_dense(layer) and layer.carries_offsets)


def _rotation(width: int) -> np.ndarray:
    """A random one, but for the direction in which all channels are equal, which it keeps."""
    generator = np.random.default_rng(0)
    one, other = (np.linalg.qr(np.c_[np.ones(width), generator.normal(size=(width, width - 1))])[0] for _ in range(2))
    return one @ other.T


@dataclass
class _Stream:
    members: set[Layer]
    write: np.ndarray
    read: np.ndarray
    is_centred: bool  # nothing sees its mean, so the writers leave that out and the norms need not find it


def _stream(members: list[Layer], users: dict[Layer, list[Layer | None]], however_short: bool) -> _Stream | None:
    norms, width = [x for x in members if isinstance(x, Norm)], members[0].shape[2]
    readers = [user for layer in members for user in users[layer] if not (user and _passes(user))]
    exits = sum(not _is_dense(user) for user in readers)
    entries = sum(not _can_write(x) for layer in members if _passes(layer) for x in layer.inputs)
    if len(norms) < (1 if however_short else _NORMS_FOR_A_CONVOLUTION * max(1, exits + entries)):
        return None
    weights = [x.weights for x in readers if isinstance(x, Conv)]
    is_blind = not exits and all(np.abs(x.sum(3)).max() < 1e-3 * np.abs(x).max() for x in weights)
    is_centred, turn = is_blind and all(norm.about_mean for norm in norms), _rotation(width)
    return _Stream(set(members), (turn - is_centred / width).astype(np.float32), turn.T.astype(np.float32), is_centred)


def _plain(conv: Conv, **changes: np.ndarray) -> Conv:
    """A centring is no longer one when it has been turned."""
    return Conv(**{field.name: getattr(conv, field.name) for field in fields(Conv)} | changes)  # type: ignore[arg-type]


def _times(matrix: np.ndarray, x: Layer) -> Conv:
    bias = np.zeros(len(matrix), np.float32)
    return Conv(inputs=[x], shape=x.shape, weights=matrix[:, None, None], bias=bias, origin=x.origin)


def _turned(graph: LayerGraph, streams: list[_Stream]) -> LayerGraph:
    of = {layer: stream for stream in streams for layer in stream.members}

    def changed(old: Layer, new: Layer) -> Layer:
        if old in of and _passes(old):
            new.inputs = [x if was in of else _times(of[old].write, x) for was, x in zip(old.inputs, new.inputs)]
            return replace(new, about_mean=False) if isinstance(new, Norm) and of[old].is_centred else new
        if isinstance(new, Conv) and _is_dense(old) and old.inputs[0] in of:
            new = _plain(new, weights=new.weights @ of[old.inputs[0]].read)
        else:
            new.inputs = [_times(of[was].read, x) if was in of else x for was, x in zip(old.inputs, new.inputs)]
        if old in of and isinstance(new, Conv):
            return _plain(new, weights=np.tensordot(of[old].write, new.weights, 1), bias=of[old].write @ new.bias)
        return replace(new, data=new.data @ of[old].write.T) if old in of and isinstance(new, Constant) else new

    turned = graph.rebuilt(changed)
    outputs = [_times(of[was].read, y) if was in of else y for was, y in zip(graph.outputs, turned.outputs)]
    return LayerGraph(turned.inputs, outputs)


def with_turned_streams(graph: LayerGraph, notes: Counter[str], however_short: bool) -> LayerGraph:
    """The graph itself, if it has none. Between two relays a stream has only one norm."""
    users = graph.users()
    groups = components({x: 0 for x in graph.layers if _can_write(x)}, lambda x: x.inputs if _passes(x) else [])
    streams = [stream for members in groups if (stream := _stream(members, users, however_short))]
    notes["a residual stream turned, to spread its large channels"] += len(streams)
    return _turned(graph, streams) if streams else graph
