"""ONNX's recurrent layers, unrolled, as text recognisers have them after their convolutions."""

from __future__ import annotations

from typing import Any

import numpy as np
from tvm import relax

from vitis_offload.frontend.from_onnx.onnx_node import Call, converts
from vitis_offload.frontend.lowering.expressions import (
    Refused,
    constant,
    dims,
    emit,
    joined,
    like,
    reshaped,
    sliced,
    taken,
)

_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
sigmoid, tanh = relax.op.sigmoid, relax.op.tanh


def _gates(x: Any, count: int) -> list[Any]:
    x = emit(x)
    width = dims(x)[-1] // count
    return [sliced(x, -1, slice(gate * width, (gate + 1) * width)) for gate in range(count)]


def _step(call: Call, fed: Any, state: list[Any], weights: Any, bias: Any) -> list[Any]:
    """`fed` is the input's share of the gates. The state is the hidden values, and an LSTM's cells."""
    recurrent = relax.op.add(relax.op.matmul(state[0], weights), bias)
    if call.op == "RNN":
        return [emit(tanh(relax.op.add(fed, recurrent)))]
    if call.op == "LSTM":
        let_in, let_out, forget, new = _gates(relax.op.add(fed, recurrent), 4)
        cells = emit(sigmoid(forget) * state[1] + sigmoid(let_in) * tanh(new))
        return [emit(sigmoid(let_out) * tanh(cells)), cells]
    (keep, reset, new), (old_keep, old_reset, old_new) = _gates(fed, 3), _gates(recurrent, 3)
    keep, reset = emit(sigmoid(keep + old_keep)), emit(sigmoid(reset + old_reset))
    if call.attrs.get("linear_before_reset"):
        old_new = reset * old_new
    else:
        old_new = _gates(relax.op.add(relax.op.matmul(reset * state[0], weights), bias), 3)[2]
    return [emit((like(1, keep) - keep) * tanh(new + old_new) + keep * state[0])]


def _check(call: Call, steps: int, directions: int) -> None:
    unusual = [name for name in ("clip", "input_forget", "layout") if call.attrs.get(name)]
    unusual += ["peepholes"] * (call.given(7) is not None)
    unusual += ["sequence_lens"] * (set(call.known(4, "sequence_lens", [steps])) != {steps})
    usual = _ACTIVATIONS[call.op] * directions
    unusual += ["activations"] * (call.attrs.get("activations", usual) != usual)
    if unusual:
        raise Refused(f"it sets {', '.join(unusual)}")
    if not all(isinstance(call.given(index), (np.ndarray, type(None))) for index in (1, 2, 3)):
        raise Refused("its weights depend on the data")


@converts(*_ACTIVATIONS)
def _recurrent(call: Call) -> Any:
    x, (weights, recurrent) = call[0], call.inputs[1:3]
    (steps, samples, _), directions = dims(x), dims(call[1])[0]
    _check(call, steps, directions)
    width = recurrent.shape[2]
    biases = np.zeros((directions, 2 * weights.shape[1])) if call.given(3) is None else call.given(3)
    sequences, finals = [], []
    for direction in range(directions):
        fed_bias, bias = (like(half, x) for half in np.split(biases[direction], 2))
        fed = emit(relax.op.add(relax.op.matmul(x, constant(weights[direction].T)), fed_bias))
        state = [
            like(np.zeros((samples, width)), x) if call.given(index) is None else taken(call[index], direction, 0)
            for index in ((5, 6) if call.op == "LSTM" else (5,))
        ]
        backwards, hidden, matrix = direction or call.attrs.get("direction") == "reverse", {}, recurrent[direction].T
        for step in range(steps)[:: -1 if backwards else 1]:
            state = _step(call, taken(fed, step, 0), state, constant(matrix), bias)
            hidden[step] = reshaped(state[0], [1, 1, samples, width])
        sequences.append(joined([hidden[step] for step in range(steps)], 0))
        finals.append([reshaped(value, [1, samples, width]) for value in state])
    return [joined(sequences, 1), *(joined(values, 0) for values in zip(*finals))]
