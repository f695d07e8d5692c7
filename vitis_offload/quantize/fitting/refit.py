"""Quantizes layer by layer, each on the real int8 outputs of those before it, so that it can make up for their errors.

The weights are first refitted by ridge regression towards the originals. Then they are rounded one input at a time,
each error being passed on to the inputs that are still to come, as in GPTQ (Frantar et al., 2022).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from vitis_offload.fixedpoint import dequantize, quantize
from vitis_offload.graph.layer import Layer, LayerGraph, ancestors
from vitis_offload.ops import Conv, Curve
from vitis_offload.ops.arithmetic.conv import MAX_SHIFT_BIAS, MAX_SHIFT_CUT
from vitis_offload.quantize.fitting.rounding import rounded, with_parameters
from vitis_offload.quantize.fitting.rows import Rows, row_count, sampled
from vitis_offload.quantize.measuring import sensitivity
from vitis_offload.quantize.measuring.activations import Batch, looked_up, to_numpy, to_torch
from vitis_offload.quantize.measuring.original import Original
from vitis_offload.quantize.scaling.ports import SURE_LOGIT, logits_of

_WIDEST_BLOCK = 4608  # inputs that are solved for at once; a wider filter goes block by block
_LAZY_COLUMNS = 64
_TRACING = 0.25  # of the time
# Neighbouring rows are alike, so there is less evidence than there seems. Refitting needs more caution than rounding.
_REFIT_DAMPING, _ROUNDING_DAMPING = 10.0, 0.3
_LEAST_DAMPING = 0.003  # which keeps the factorisation sound in float32
_BIAS_PRIOR_ROWS = 8
_TELLING_LOGIT = -2.0  # a score of 0.12, from which a box may pass a threshold
_RARE_SHARE = 0.02  # of the cells, under which a channel is an object's score and not a box's side
_SHIFT_PRIOR_ROWS = 200  # the cells of one object err alike, so this is only some twenty objects


class _State(NamedTuple):
    layer: Layer  # quantized
    exact: Any  # the float network's value
    int8: list[np.ndarray]  # one for each sample


def _round_in_turn(weights: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Minimise |error @ factor| greedily, last input first.

    `weights` is [group, term, filter]; `factor` is triangular.
    """
    feedback = factor / np.einsum("gii->gi", factor)[:, None, :]
    result, errors = np.empty_like(weights), np.zeros_like(weights)
    for stop in range(weights.shape[1], 0, -_LAZY_COLUMNS):
        start = max(0, stop - _LAZY_COLUMNS)
        aims = weights[:, start:stop] + feedback[:, stop:, start:stop].swapaxes(1, 2) @ errors[:, stop:]
        for term in reversed(range(start, stop)):
            aim = aims[:, term - start] + (feedback[:, None, term + 1 : stop, term] @ errors[:, term + 1 : stop])[:, 0]
            result[:, term] = np.clip(np.rint(aim), -128, 127)
            errors[:, term] = weights[:, term] - result[:, term]
    return result


def _damped_factor(hessian: Any, rows: float, damping: float) -> Any:
    """The fewer rows there are for each input, the more it trusts the original weights."""
    damped = hessian.clone()
    diagonal = damped.diagonal(dim1=1, dim2=2)
    scarcity = hessian.shape[1] / rows
    share = max(_LEAST_DAMPING, damping * min(1.5 * scarcity, math.sqrt(scarcity)))
    diagonal += share * diagonal.mean(1, keepdim=True) + 1e-3
    return torch.linalg.cholesky(damped)


def _solve_block(x: Any, residual: Any, weights: Any, steps: Any, rows: float) -> Any:
    """The new weights, as whole multiples of each filter's step."""
    # The strongest inputs are rounded first, with the most left to make up for them.
    order = x.square().sum((0, 1)).argsort()
    x, weights = x[:, :, order], weights[:, order]
    hessian = torch.from_numpy(x.numpy().swapaxes(1, 2) @ x.numpy())  # NumPy sees the symmetry, and does half the work
    refitted = weights + torch.cholesky_solve(x.mT @ residual, _damped_factor(hessian, rows, _REFIT_DAMPING))
    factor = _damped_factor(hessian, rows, _ROUNDING_DAMPING)
    return torch.from_numpy(_round_in_turn((refitted / steps).numpy(), factor.numpy()))[:, order.argsort()] * steps


def _matrices(conv: Conv, values: np.ndarray) -> Any:
    return torch.tensor(values, dtype=torch.float32).reshape(conv.groups, conv.shape[2] // conv.groups, -1).mT


def _predicted(conv: Conv, rows: Rows, values: tuple[np.ndarray, np.ndarray]) -> Any:
    weights, bias = (_matrices(conv, value) for value in values)
    return torch.cat([x.float() @ weights for x in rows.patches.split(2048, 1)], 1) * 2.0 ** -conv.inputs[0].fix + bias


def _refitted(conv: Conv, plain: Conv, fit: Rows, held_out: Rows) -> Conv:
    """Tries the weights' fix point and the next finer one, side by side: other weights can make up
    for those that clip.
    """
    unit, bias = 2.0 ** conv.inputs[0].fix, plain.real_parameters()[1]
    finer = plain.shifts[0] < MAX_SHIFT_CUT and plain.shifts[1] < MAX_SHIFT_BIAS
    fixes = [plain.weight_fix + extra for extra in range(1 + finer)]
    weights = _matrices(conv, conv.weights).repeat(1, 1, len(fixes))
    residual = ((fit.targets - _predicted(conv, fit, (conv.weights, bias))) * (unit * fit.roots)).repeat(
        1, 1, len(fixes)
    )
    steps = torch.tensor([2.0**-fix for fix in fixes]).repeat_interleave(conv.shape[2] // conv.groups)
    # A block has all the taps of some channels, because neighbouring pixels are what correlate most.
    terms = torch.arange(weights.shape[1]).reshape(-1, conv.weights.shape[3])
    for block in (part.ravel() for part in terms.chunk(-(-terms.numel() // _WIDEST_BLOCK), 1)):
        x = fit.patches[:, :, block] * fit.roots
        solved = _solve_block(x, residual, weights[:, block], steps, fit.evidence)
        residual -= x @ (solved - weights[:, block])
        weights[:, block] = solved
    offsets = (residual * fit.roots).mean(1) / (1 + _BIAS_PRIOR_ROWS / fit.evidence) / unit
    candidates = [plain]
    for fix, part, offset in zip(fixes, (weights / steps).chunk(len(fixes), 2), offsets.chunk(len(fixes), 1)):
        integers = part.mT.reshape(conv.weights.shape).numpy().astype(np.int8, order="C")
        candidates.append(with_parameters(plain, integers, fix, bias + offset.ravel().numpy()))

    def activated(sums: Any) -> Any:
        return conv.activate(sums.mT.reshape(conv.shape[2], -1, 1))

    def error(candidate: Conv) -> float:
        got = activated(_predicted(conv, held_out, candidate.real_parameters()))
        return float(((got - wanted) * held_out.roots).square().sum())

    wanted = activated(held_out.targets)
    return min(candidates, key=error)


def _with_level_scores(conv: Conv, inputs: list[np.ndarray], targets: np.ndarray) -> Conv:
    """Nearly every cell is background, so least squares pulls the few that hold an object towards it.

    A shift puts the scores that matter back where they were. A class that was seldom seen takes that of the others.
    """
    if not (is_logit := logits_of(conv)).any():
        return conv
    errors, counts = np.zeros((2, conv.shape[2]))
    for x, y in zip(inputs, targets):
        both = (y, dequantize(conv.reference(x), conv.fix))
        wanted, got = (conv.real(values).clip(-SURE_LOGIT, SURE_LOGIT) for values in both)
        tells = is_logit & (wanted + got > 2 * _TELLING_LOGIT)  # either side alone would favour its own high errors
        errors, counts = errors + ((wanted - got) * tells).sum((0, 1)), counts + tells.sum((0, 1))
    is_rare = is_logit & (counts < _RARE_SHARE * targets[..., 0].size)
    usual = errors[is_rare].sum() / (counts[is_rare].sum() + _BIAS_PRIOR_ROWS)
    shifts = is_logit * (errors + _SHIFT_PRIOR_ROWS * usual) / (counts + _SHIFT_PRIOR_ROWS)
    return with_parameters(conv, conv.weights, conv.weight_fix, conv.real_parameters()[1] + shifts * conv.scales)


def _through(last: Layer, values: dict[Layer, np.ndarray]) -> np.ndarray:
    """The int8 value of the last of the layers that one float layer became."""
    for layer in ancestors([last], lambda layer: [] if layer in values else layer.inputs):
        if layer not in values:
            values[layer] = layer.reference(*(values[source] for source in layer.inputs))
    return values[last]


def refit(
    fixed: LayerGraph,
    batch: Batch,
    held_out: int,
    progress: Callable[[float], None],
    original: Original | None = None,
) -> LayerGraph:
    """The last `held_out` samples are not fitted to.

    A layer keeps its plain rounding unless refitting helps on them.
    """
    generator, position = np.random.default_rng(0), {layer: index for index, layer in enumerate(fixed.layers)}
    count, aim = len(batch[0]), original.aims(fixed) if original else lambda _: None
    gains = sensitivity.of_pixels(fixed, batch, lambda done: progress(_TRACING * done))

    def compute(old: Layer, *sources: _State) -> _State:
        progress(_TRACING + (1 - _TRACING) * position[old] / len(position))
        layer = replace(old, inputs=[source.layer for source in sources])
        quantized = rounded(layer)
        if isinstance(layer, Conv) and isinstance(quantized, Conv):
            before = aim(old)
            before = layer.linear(sources[0].exact) if before is None else before
            if quantized.inputs == layer.inputs:
                x, y = sources[0].int8, np.broadcast_to(to_numpy(before), (count, *layer.shape))
                rows = row_count(layer)
                fit = sampled(layer, x[:-held_out], y[:-held_out], gains[old][:-held_out], rows, generator)
                judges = sampled(layer, x[-held_out:], y[-held_out:], gains[old][-held_out:], rows // 4, generator)
                quantized = _refitted(layer, quantized, fit, judges)
                quantized = _with_level_scores(quantized, x[:-held_out], y[:-held_out])
            exact = layer.activate(before)
        else:
            exact = layer.forward(*(source.exact for source in sources))
        if isinstance(layer, Curve):  # a table is quicker than the ramps that it stands for
            return _State(quantized, exact, list(map(partial(looked_up, layer.table()), sources[0].int8)))
        values = [_through(quantized, {s.layer: s.int8[n] for s in sources}) for n in range(count)]
        return _State(quantized, exact, values)

    held = [layer.held(x) for layer, x in zip(fixed.inputs, batch)]
    inputs = [_State(replace(layer), to_torch(x), list(quantize(x, layer.fix))) for layer, x in zip(fixed.inputs, held)]
    return LayerGraph(
        [state.layer for state in inputs], [state.layer for state in fixed.run(inputs, compute)]
    ).rebuilt()
