"""Runs a partitioned model on the host, with layer graphs answering for its subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from vitis_offload.cpu import library
from vitis_offload.errors import VerificationError
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.partitioning.module import cpu_module
from vitis_offload.partitioning.partitioner import Partition
from vitis_offload.quantize.activations import float_outputs
from vitis_offload.runtime import vm

Function = Callable[[list[np.ndarray]], list[np.ndarray]]
_MOST_RELATIVE_ERROR = 1e-3
_LEAST_EQUAL = 0.98


def handler(function: Function, inputs: int) -> vm.Handler:
    def run(arrays: list[np.ndarray]) -> None:
        for array, value in zip(arrays[inputs:], function(arrays[:inputs])):
            array[...] = value

    return run


def in_float(graph: LayerGraph) -> Function:
    return lambda inputs: float_outputs(graph, inputs)


def in_int8(graph: LayerGraph) -> Function:
    return lambda inputs: [y[None] for y in graph.reference(*(x[0] for x in inputs))]


class HostModel:
    """`main`, compiled into `path`. With `quantized`, int8 crosses to the subgraphs; otherwise float does."""

    def __init__(
        self, partition: Partition, names: list[str], path: Path, quantized: Mapping[str, LayerGraph] | None = None
    ) -> None:
        self.partition = partition
        self.graphs = dict(quantized) if quantized is not None else {sub.name: sub.graph for sub in partition.subgraphs}
        self.functions = {
            name: (in_float if quantized is None else in_int8)(graph) for name, graph in self.graphs.items()
        }
        self.module = cpu_module(partition, names, quantized)
        self.lowered = library.lower(self.module)
        library.write_library(self.lowered, library.host(), path)
        vm.start_runtime()
        self._library = vm.load_library(path)

    def bound(
        self, functions: Mapping[str, Function] | None = None
    ) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        """The model as a function, with these answering for the subgraphs instead of their layer graphs."""
        functions = self.functions if functions is None else functions
        return vm.Vm(
            self._library, {name: handler(functions[name], len(graph.inputs)) for name, graph in self.graphs.items()}
        ).run

    def recorded(
        self, inputs: Sequence[np.ndarray]
    ) -> tuple[list[np.ndarray], dict[str, tuple[list[np.ndarray], list[np.ndarray]]]]:
        """The outputs, and what went into and came out of each subgraph."""
        seen = {}

        def recording(name: str) -> Function:
            def run(x: list[np.ndarray]) -> list[np.ndarray]:
                seen[name] = ([value.copy() for value in x], [value.copy() for value in self.functions[name](x)])
                return seen[name][1]

            return run

        return self.bound({name: recording(name) for name in self.graphs})(inputs), seen


def compare_with_original(names: list[str], expected: list[np.ndarray], actual: list[np.ndarray]) -> float:
    """The largest difference, relative to the output's peak. An importer's fault stops the build here."""
    advice = "TVM imports one of its operators wrongly; replace the unusual ones, or report the model."
    if [(y.shape, y.dtype) for y in expected] != [(y.shape, y.dtype) for y in actual]:
        theirs, ours = (", ".join(f"{y.dtype} {y.shape}" for y in outputs) for outputs in (expected, actual))
        raise VerificationError(f"The model returns {theirs}, but once imported it returns {ours}. {advice}")
    worst = 0.0
    for name, wanted, got in zip(names, expected, actual):
        if wanted.dtype.kind != "f":
            if (wanted == got).mean() < _LEAST_EQUAL:
                raise VerificationError(
                    f"Once imported, {100 * (wanted != got).mean():.0f}% of the values of {name!r} change. {advice}"
                )
            continue
        finite = np.isfinite(wanted)
        difference, size = got[finite].astype(np.float64) - wanted[finite], wanted[finite].astype(np.float64)
        error = np.linalg.norm(difference) / (np.linalg.norm(size) + 1e-12)
        if not error <= _MOST_RELATIVE_ERROR:
            raise VerificationError(
                f"Once imported, {name!r} differs from the original by {100 * error:.2g}% in float. {advice}"
            )
        worst = max(worst, float(np.abs(difference).max(initial=0) / (np.abs(size).max(initial=0) + 1e-12)))
    return worst
