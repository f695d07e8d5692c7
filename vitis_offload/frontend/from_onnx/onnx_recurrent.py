"""ONNX's recurrent layers, as text recognisers have them after their convolutions."""

from __future__ import annotations

from typing import Any

import numpy as np
from tvm import relax

from vitis_offload.frontend.from_onnx.onnx_node import Call, converts
from vitis_offload.frontend.lowering.expressions import Refused, dims, emit, reshaped
from vitis_offload.frontend.lowering.recurrence import ACTIVATIONS, USUAL_ACTIVATIONS, Recurrent, recurred

_GATE_ORDER = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}  # where ONNX has each of PyTorch's


def _activations(call: Call, directions: int) -> list[str]:
    usual = USUAL_ACTIVATIONS[call.op.lower()]
    names = [name.lower() for name in call.attrs.get("activations", usual * directions)]
    if unknown := set(names) - set(ACTIVATIONS):
        raise Refused(f"its activation is {min(unknown)}, and only sigmoid, tanh and ReLU are read")
    if names[: len(usual) * directions] != names[: len(usual)] * directions:
        raise Refused("its two directions have different activations")
    return names[: len(usual)]


def _check(call: Call) -> None:
    unusual = [name for name in ("clip", "input_forget", "layout") if call.attrs.get(name)]
    unusual += ["peepholes"] * any(call.known(7, "P", []))
    if unusual:
        raise Refused(f"it sets {', '.join(unusual)}")
    if not all(isinstance(call.given(index), (np.ndarray, type(None))) for index in (1, 2, 3)):
        raise Refused("its weights depend on the data")


@converts(*_GATE_ORDER)
def _recurrent(call: Call) -> Any:
    _check(call)
    (weights, recurrent), biases = call.inputs[1:3], call.given(3)
    (steps, samples, _), (directions, columns, width) = dims(call[0]), recurrent.shape
    order = np.arange(columns).reshape(-1, width)[_GATE_ORDER[call.op]].ravel()
    biases = np.zeros((directions, 2, columns)) if biases is None else biases.reshape(directions, 2, columns)
    layer = Recurrent(
        call.op.lower(),
        weights[:, order],
        recurrent[:, order],
        biases[..., order],
        _activations(call, directions),
        reverse=call.attrs.get("direction") == "reverse",
        resets_first=call.op == "GRU" and not call.attrs.get("linear_before_reset"),
    )
    sequence, *state = recurred(layer, call[0], [call[5], call[6]], call[4])
    sequence = reshaped(sequence, [steps, samples, directions, width])
    return [emit(relax.op.permute_dims(sequence, [0, 2, 1, 3])), *state]
