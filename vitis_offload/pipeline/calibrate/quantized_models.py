"""A model that came quantized: whether its integers can be kept, keeping them, and saying what was done."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Conv
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.calibrate.calibration import Calibration, calibrate
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.quantize import given
from vitis_offload.quantize.aim import Aim
from vitis_offload.quantize.job import Quantized
from vitis_offload.quantize.measuring.attribution import layer_errors

_MOST_NAMED = 3


def _named(layers: Sequence[Layer]) -> str:
    names = list(dict.fromkeys(layer.origin or layer.name for layer in layers))
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {rest} more" * (rest > 0)


def _changes(exact: LayerGraph, int8: LayerGraph) -> dict[str, list[Layer]]:
    named = {layer.name: layer for layer in int8.of(Conv)}
    pairs = [(conv, named[conv.name]) for conv in given.convolutions(exact) if conv.name in named]

    def rounded_again(which: int) -> list[Layer]:
        return [a for a, b in pairs if not np.allclose(a.real_parameters()[which], b.real_parameters()[which], 1e-5, 0)]

    return {
        "weights that int8 does not hold at one scale were rounded": rounded_again(0),
        "biases were rounded to the DPU's 8 bits": rounded_again(1),
        "fix points were lowered to fit the DPU's shifts": [
            layer for layer in exact.layers if layer.given_fix is not None and layer.fix < layer.given_fix
        ],
    }


class QuantizedModel:
    """For any other model, nothing is kept and nothing is said."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self._source = analysis, analysis.model.quantization
        self._obstacle = self._source.obstacle if self._source else ""
        self.keeps_integers, self._unmeasured = False, list[Layer]()
        if self._source is None or self._obstacle:
            return
        graphs = [given.without_gains(subgraph.graph) for subgraph in analysis.partition.subgraphs]
        convolutions = [conv for graph in graphs for conv in given.convolutions(graph)]
        inexact = [conv for conv in convolutions if not given.exact_fixes(conv.weights)]
        if 2 * len(inexact) > len(convolutions):
            self._obstacle = (
                f"the weights of {_named(inexact)}, with any batch norm folded in, are not int8 at one power of two"
            )
            return
        self.keeps_integers = True
        for graph in graphs:
            known = given.known_fixes(graph)
            self._unmeasured += [x for x in graph.layers if x not in known and known.keys() >= set(x.inputs)]

    @property
    def needs_data(self) -> bool:
        return not self.keeps_integers or bool(self._unmeasured)

    def own_outputs(self, samples: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
        """With the model's own rounding. A network that was trained with it may do badly without."""
        return [self._source.run(*inputs) for inputs in samples] if self._source else []

    def notes(self, calibration: Calibration) -> list[str]:
        if self._source is None:
            return []
        against = "Its accuracy is given against the file as ONNX Runtime runs it."
        if not self.keeps_integers:
            return [f"This model's dequantized weights were quantized again, because {self._obstacle}. {against}"]
        changes: dict[str, list[Layer]] = {"ranges that the file does not give were measured": self._unmeasured}
        for result in calibration.subgraphs.values():
            for what, layers in _changes(result.exact, result.graph).items():
                changes.setdefault(what, []).extend(layers)
        but = [f"{what} ({_named(layers)})" for what, layers in changes.items() if layers]
        if self._source.off_centre:
            but.append(f"activations with a zero point or no sign lost their last bit ({self._source.off_centre})")
        kept = "This model came quantized, and its integers and fix points were kept"
        return [f"{kept}{', but ' * bool(but)}{'; '.join(but)}. {against} --requantize chooses them anew."]

    def calibrate(self, model: HostModel, specs: list[TensorSpec]) -> Calibration:
        """Data serves only for the ranges that the model lacks, and to judge the result."""
        quick = copy(self.analysis)
        quick.options = replace(quick.options, effort="fast")
        measured, results = calibrate(quick, model, specs, Aim()), {}
        with quick.progress.step("Keeping the model's own integers"):
            seen = model.recorded(measured.judges[0])[1]
            for name, graph in model.graphs.items():
                fixes = {layer.name: layer.fix for layer in measured.subgraphs[name].exact.layers}
                fixed = given.with_given_fixes(given.without_gains(graph), fixes)
                results[name] = Quantized(given.with_given_integers(fixed), fixed, [])
            errors = {name: layer_errors(r.exact, r.graph, seen[name][0]) for name, r in results.items()}
        extremes = measured.extremes if quick.options.calib is not None else [(0.0, 0.0)] * len(specs)
        facts = measured.facts | {"kept": True}
        return replace(measured, subgraphs=results, errors=errors, extremes=extremes, facts=facts, unusual=[])
