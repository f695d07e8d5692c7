"""Runs a partitioned model on the host, with layer graphs answering for its subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from vitis_offload.cpu import library
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.partitioning.module import Entry, cpu_module
from vitis_offload.partitioning.partitioner import Partition
from vitis_offload.pipeline.handlers import Function, handler, in_float, in_int8
from vitis_offload.runtime import vm


class HostModel:
    """`main`, compiled into `path`. With `quantized`, int8 crosses to the subgraphs; otherwise float does."""

    def __init__(
        self,
        partition: Partition,
        names: list[str],
        path: Path,
        quantized: Mapping[str, LayerGraph] | None = None,
        entry: Entry | None = None,
    ) -> None:
        self.partition, self.names, self.path, self.entry = partition, names, path, entry
        self.graphs = dict(quantized) if quantized is not None else {sub.name: sub.graph for sub in partition.subgraphs}
        self.functions = {
            name: (in_float if quantized is None else in_int8)(graph) for name, graph in self.graphs.items()
        }
        self.module = cpu_module(partition, names, quantized, entry)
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
