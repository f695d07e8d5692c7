"""Lowers an exported program of the commonest operators by renaming them.

PyTorch's decompositions give the same graph, but trace the whole model twice more, which takes longer than the export.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from vitis_offload.frontend.from_torch.torch_node import Call

_aten = torch.ops.aten
_UNCHANGED = (
    *(_aten.relu.default, _aten.hardtanh.default, _aten.leaky_relu.default, _aten.sigmoid.default),
    *(_aten.add.Tensor, _aten.mul.Tensor, _aten.cat.default, _aten.avg_pool2d.default, _aten.mean.dim),
    *(_aten.upsample_bilinear2d.vec, _aten.upsample_nearest2d.vec),
)
_OUT_OF_PLACE = {
    _aten.relu_.default: _aten.relu.default,
    _aten.hardtanh_.default: _aten.hardtanh.default,
    _aten.leaky_relu_.default: _aten.leaky_relu.default,
    _aten.silu_.default: _aten.silu.default,
    _aten.add_.Tensor: _aten.add.Tensor,
}
_DROPOUTS = (_aten.dropout.default, _aten.dropout_.default)
_MAY_SHARE_MEMORY = (*_DROPOUTS, _aten.flatten.using_ints)


def _become(node: Any, target: Any, *args: Any) -> None:
    node.target, node.args, node.kwargs = target, args, {}


def _before(node: Any, value: Any, target: Any, *args: Any) -> Any:
    with node.graph.inserting_before(node):
        new = node.graph.call_function(target, args)
    new.meta = {**node.meta, "val": value}
    return new


def _first_of(node: Any, target: Any, *args: Any) -> None:
    _become(node, operator.getitem, _before(node, (node.meta["val"],), target, *args), 0)


def _convolution(node: Any, *args: Any) -> None:
    _become(node, _aten.convolution.default, *args[:6], False, [0, 0], args[6])


def _batch_norm(node: Any, *args: Any) -> None:
    _first_of(node, _aten._native_batch_norm_legit_no_training.default, *args[:5], *args[6:8])


def _global_average(node: Any, x: Any, _: Any) -> None:
    _become(node, _aten.mean.dim, x, [-1, -2], True)


def _linear(node: Any, x: Any, weights: Any, bias: Any) -> None:
    turned = _before(node, weights.meta["val"].t(), _aten.permute.default, weights, [1, 0])
    _become(node, _aten.addmm.default, bias, x, turned)


def _silu(node: Any, x: Any) -> None:
    _become(node, _aten.mul.Tensor, x, _before(node, node.meta["val"], _aten.sigmoid.default, x))


def _lowering(node: Any, target: Any) -> Callable[..., None] | None:
    """None unless the operator and its arguments are of the plainest kind."""
    args, shape = Call(node, {}).arguments(), list(node.meta["val"].shape)
    table: dict[Any, tuple[bool, Callable[..., None]]] = {
        _aten.conv2d.default: (len(shape) == 4, _convolution),
        _aten.batch_norm.default: (None not in args and args[5:6] == [False], _batch_norm),
        _aten.max_pool2d.default: (True, lambda node, *x: _first_of(node, _aten.max_pool2d_with_indices.default, *x)),
        _aten.adaptive_avg_pool2d.default: (shape[2:] == [1, 1], _global_average),
        _aten.flatten.using_ints: (True, lambda node, x, *_: _become(node, _aten.view.default, x, shape)),
        _aten.linear.default: (len(shape) == 2 and None not in args, _linear),
        _aten.silu.default: (True, _silu),
        **dict.fromkeys(_DROPOUTS, (args[-1] is False, lambda node, x, *_: _become(node, _aten.clone.default, x))),
        **dict.fromkeys(_UNCHANGED, (True, lambda node, *_: setattr(node, "target", target))),
    }
    applies, lower = table.get(target, (False, None))
    return lower if applies else None


def _is_plain(node: Any) -> bool:
    """An in-place write must be one that nothing else can see."""
    values = [x.meta.get("val") for x in (node, *node.all_input_nodes)]
    if not hasattr(node.target, "_schema") or not all(torch.is_tensor(x) and x.dtype == torch.float32 for x in values):
        return False
    if node.target not in _OUT_OF_PLACE:
        return True
    written = node.args[0]
    return written.op == "call_function" and written.target not in _MAY_SHARE_MEMORY and len(written.users) == 1


def lower_if_plain(program: Any) -> bool:
    """Changes the program only if all of it is plain."""
    nodes = [node for node in program.graph.nodes if node.op not in ("placeholder", "output")]
    if program.range_constraints or not all(map(_is_plain, nodes)):
        return False
    lowerings = [_lowering(node, _OUT_OF_PLACE.get(node.target, node.target)) for node in nodes]
    if not all(lowerings):
        return False
    for node, lower in zip(nodes, filter(None, lowerings)):
        lower(node, *Call(node, {}).arguments())
    return True
