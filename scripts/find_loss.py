#!/usr/bin/env python
"""Where a model loses its accuracy: its SQNR with one kind of tensor in int8 at a time, and all else in float."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.fixedpoint import dequantize, quantize, sqnr
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Attention, Conv, Input
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.calibrate.calibration import calibrate
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.pipeline.options import Options
from vitis_offload.progress import Progress
from vitis_offload.quantize.aim import Aim
from vitis_offload.quantize.fitting.rounding import rounded
from vitis_offload.quantize.measuring.activations import Batch, to_numpy, to_torch, torch_inputs

WEIGHTS = "weights, rounded to nearest"


def kind_of(layer: Layer, users: list[Layer | None]) -> str:
    """A convolution is known by what reads it."""
    if not isinstance(layer, Conv):
        return layer.kind
    if any(isinstance(user, Attention) for user in users):
        return "queries, keys and values"
    return "output" if users[0] is None else f"conv before {users[0].kind}"


def own_error(layer: Layer, x: list[np.ndarray], y: np.ndarray) -> np.ndarray:
    """Attention, norms and curves go through their real int8 steps."""
    if not (layer.is_composite or layer.operators):
        return dequantize(quantize(y, layer.fix), layer.fix) - y
    inputs: list[Layer] = [Input(shape=s.shape, fix=s.fix, scale=s.scale) for s in layer.inputs]
    levels = [quantize(value[0], source.fix) for value, source in zip(x, inputs)]
    (got,) = LayerGraph(inputs, [rounded(replace(layer, inputs=inputs))]).reference(*levels)
    seen = [to_torch(dequantize(value, source.fix)[None]) for value, source in zip(levels, inputs)]
    return dequantize(got, layer.fix) - to_numpy(layer.forward(*seen))


def losses(fixed: LayerGraph, samples: list[Batch]) -> Iterator[tuple[str, float]]:
    """`fixed` is a float graph with its fix points."""
    kinds = {layer: kind_of(layer, users) for layer, users in fixed.users().items() if not layer.shares_fix}

    def outputs(kind: str) -> np.ndarray:
        def compute(layer: Layer, *x):
            y = (rounded(layer) if kind == WEIGHTS and isinstance(layer, Conv) else layer).forward(*x)
            is_rounded = kinds.get(layer) == kind
            return y + to_torch(own_error(layer, list(map(to_numpy, x)), to_numpy(y))) if is_rounded else y

        runs = (zip(fixed.outputs, fixed.run(torch_inputs(fixed, sample), compute)) for sample in samples)
        return np.concatenate([layer.real(to_numpy(y)).ravel() for run in runs for layer, y in run])

    exact = outputs("")
    return ((kind, sqnr(exact, outputs(kind))) for kind in [*sorted(set(kinds.values()) - {"input"}), WEIGHTS])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one that knows its own shape and preprocessing, such as hf:NAME or timm:NAME")
    parser.add_argument("calib", type=Path)
    arguments = parser.parse_args()
    analysis = Analysis(arguments.model, None, Options(resolve_target("B4096"), calib=arguments.calib), Progress())
    with tempfile.TemporaryDirectory() as folder:
        model = HostModel(analysis.partition, analysis.imported.input_names, Path(folder, "float.so"))
        found = calibrate(analysis, model, [TensorSpec("input", analysis.model.examples[0].shape)], Aim())
        seen = [model.recorded(sample)[1] for sample in found.judges]
    for name, result in found.subgraphs.items():
        for kind, decibels in losses(result.exact, [run[name][0] for run in seen]):
            print(f"{name}  {kind:30} {decibels:5.1f} dB", flush=True)
