"""PyTorch's recurrent layers.

To find the shapes of their results PyTorch traces every step, each time that it traces the model. So while it traces,
they are operators of our own with the same arguments, which state their shapes.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from vitis_offload.errors import OffloadError
from vitis_offload.frontend.from_torch.torch_node import OWN_OPERATORS, Call, converts, known
from vitis_offload.frontend.lowering.expressions import Refused, cast, joined, sliced
from vitis_offload.frontend.lowering.recurrence import USUAL_ACTIVATIONS, Recurrent, recurred

_LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _shapes(x: Any, state: Any, *options: Any) -> tuple[Any, ...]:
    state, directions = state if isinstance(state, (list, tuple)) else [state], 1 + options[-2]
    return x.new_empty(*x.shape[:2], directions * state[0].shape[2]), *(x.new_empty(part.shape) for part in state)


def _stand_in(name: str) -> Any:
    original, own = getattr(torch.ops.aten, name).input, f"{OWN_OPERATORS}::{name}"
    torch.library.define(own, str(original._schema).removeprefix(f"aten::{name}.input"))
    torch.library.impl(own, "cpu", functools.partial(original))
    torch.library.register_fake(own, _shapes)
    return getattr(getattr(torch.ops, OWN_OPERATORS), name).default


_BY_OPERATOR = {getattr(torch.ops.aten, name).input: _stand_in(name) for name in _LAYERS}
_BY_FUNCTION = {getattr(torch, name): own for name, own in zip(_LAYERS, _BY_OPERATOR.values())}


class WholeLayers(torch.overrides.TorchFunctionMode):
    """For tracing a module."""

    def __torch_function__(self, function: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if function is torch._pack_padded_sequence:
            raise OffloadError(
                "The model packs its sequences, and a bundle needs fixed shapes. Give the recurrent layer the padded "
                "tensor."
            )
        if function in _BY_FUNCTION and not kwargs:
            function = _BY_FUNCTION[function]
        return function(*args, **(kwargs or {}))


def keep_layers_whole(program: Any) -> None:
    """For a program that was traced elsewhere."""
    layers = [node for node in program.graph.nodes if node.target in _BY_OPERATOR]
    for node in layers:
        node.target = _BY_OPERATOR[node.target]
    if layers:
        program.graph_module.recompile()


@converts(*_LAYERS)
def _recurrent(call: Call, x: Any, state: Any, parameters: Sequence[Any], has_biases: bool, *options: Any) -> Any:
    count, dropout, training, two_way, batch_first = options
    if training and dropout and count > 1:
        raise Refused("its dropout draws random numbers, and a bundle cannot. Export the model after calling eval()")
    arrays: list[Any] = list(map(known, parameters))
    if any(array is None for array in arrays):
        raise Refused("its weights depend on the data")
    (kind, _, curve), directions = call.op.partition("_"), 1 + two_way
    state, each, finals = state if isinstance(state, (list, tuple)) else [state], len(arrays) // count, []
    for index in range(count):
        own = arrays[index * each : (index + 1) * each]
        weights, hidden, *rest = (np.stack(own[at :: each // directions]) for at in range(each // directions))
        layer = Recurrent(
            kind,
            weights,
            hidden,
            np.stack(rest[:2], 1) if has_biases else np.zeros((directions, 2, weights.shape[1])),
            [curve] if curve else USUAL_ACTIVATIONS[kind],
            projection=rest[-1] if len(rest) % 2 else None,
            batch_first=batch_first,
        )
        x, *last = recurred(
            layer, x, [sliced(y, 0, slice(index * directions, (index + 1) * directions)) for y in state]
        )
        finals.append(last)
    return [cast(y, call.dtype) for y in (x, *(joined(parts, 0) for parts in zip(*finals)))]
