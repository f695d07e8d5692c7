"""Cuts a quantized xmodel into USER, CPU and DPU subgraphs, keeping its tensor names and its CPU operators."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from vitis_offload.dpu import xir
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.graph.layer import Layer, LayerGraph, ancestors
from vitis_offload.graph.names import name_layers
from vitis_offload.graph.stages import components, stages
from vitis_offload.ops import Input
from vitis_offload.ops.base.xir_reading import xir_map_shape
from vitis_offload.rewrite.fit import fit_to_banks
from vitis_offload.xmodels.attach import add_fix2float, add_input, add_subgraph
from vitis_offload.xmodels.conventions import add_op, fix_attributes
from vitis_offload.xmodels.quantized import QuantizedGraph
from vitis_offload.xmodels.write_layers import SubgraphWriter

_BOOKKEEPING = ("data", "const", "stack", "fix")


@dataclass
class DpuPart:
    subgraph: xir.Subgraph
    layers: LayerGraph
    arrays: dict[str, np.ndarray]


def _outputs(graph: xir.Graph, extra: list[str]) -> list[str]:
    by_tensor = {op.tensor.name: name for name, op in graph.ops.items()} | {name: name for name in graph.ops}
    for name in extra:
        if name not in by_tensor:
            raise OffloadError(f"output_ops names {name!r}, and the xmodel has no such operator.")
    used = {source for op in graph.ops.values() for source in op.sources}
    returned = [name for name in graph.attrs.get("return_ops", []) if name in graph.ops]
    tails = [name for name, op in graph.ops.items() if name not in used and op.type not in ("const", "stack", "data")]
    return list(dict.fromkeys([*tails, *returned, *(by_tensor[name] for name in extra)]))


class XmodelSplit:
    """`graph` is the new xmodel, whose DPU subgraphs, `parts`, have no code yet."""

    def __init__(self, quantized: xir.Graph, target: Target, output_ops: list[str]) -> None:
        self._ops, self._target = quantized.ops, target
        self._outputs = _outputs(quantized, output_ops)
        self._found = QuantizedGraph(quantized, self._outputs, target)
        self._groups = self._found.groups
        while self._drop_idle_groups():
            pass
        self.graph = xir.Graph(quantized.name, attrs=quantized.attrs)
        self.parts: list[DpuPart] = []
        self._int8: dict[str, str] = {}  # for an old value, the new operator that gives it as int8
        self._float: dict[str, str] = {}
        self._cpu: dict[str, int] = {}  # new CPU operators, with their stages
        self._write()
        self.warnings = [
            f"{group.ops[0]}: {text}"
            for name, group in self._groups.items()
            if name in self._stage
            for text in group.warnings
        ]
        self.cpu_ops = [
            {
                "op": self._ops[name].type,
                "name": name,
                "reason": self._found.reasons.get(name, "it finishes an operator that is on the CPU"),
            }
            for name in self._stage
            if name not in self._groups and self._ops[name].type not in _BOOKKEEPING
        ]

    def _sources(self, name: str) -> list[str]:
        return list(self._groups[name].sources.values()) if name in self._groups else self._ops[name].sources

    def _drop_idle_groups(self) -> bool:
        """DPU work that only moves data goes back to the CPU."""
        self._stage = stages(self._outputs, self._sources, self._groups.__contains__)
        on_dpu = {name: stage for name, stage in self._stage.items() if name in self._groups}
        idle = [
            part
            for part in components(on_dpu, self._sources)
            if all(self._groups[name].only_moves_data for name in part)
        ]
        for name in (name for part in idle for name in part):
            self._found.reasons[self._groups.pop(name).ops[0]] = "it only moves data, and is not next to other DPU work"
        return bool(idle)

    def _as_float(self, name: str) -> str:
        if name not in self._float:
            self._float[name] = add_fix2float(self.graph, self._int8[name])
            self._cpu[self._float[name]] = self._stage[name] + self._stage[name] % 2
        return self._float[name]

    def _write_cpu_op(self, op: xir.Op, feeds_dpu: bool) -> None:
        if (
            feeds_dpu
            and op.type == "fix"
            and self._ops[op.sources[0]].type == "data"
            and len(self._found.users[op.sources[0]]) == 1
        ):
            del self.graph.ops[op.sources[0]]
            self._int8[op.name] = add_input(self.graph, op.name, op.tensor.shape, op.attrs["fix_point"])
            return
        new = replace(op, args={key: [self._as_float(name) for name in names] for key, names in op.args.items()})
        if not feeds_dpu or op.type != "fix":
            self._float[op.name] = self.graph.add(new).name
            if op.type != "data":
                self._cpu[op.name] = self._stage[op.name]
        if feeds_dpu:
            fix, args = self._found.fixes[op.name], new.args if op.type == "fix" else {"input": [op.name]}
            self._int8[op.name] = add_op(
                self.graph, self._int8_name(op.name), "float2fix", args, op.tensor.shape, fix, **fix_attributes(fix)
            )
            self._cpu[self._int8[op.name]] = self._stage[op.name]

    def _int8_name(self, name: str) -> str:
        """As AMD's compiler names it."""
        op = self._ops[name]
        return op.tensor.name if op.type == "fix" else f"{op.tensor.name}_fix"

    def _write_dpu_stage(self, names: list[str], needed_later: set[str]) -> None:
        layers: dict[str, Layer] = {}
        inputs: dict[str, Layer] = {}
        for name in names:
            group = self._groups[name]
            for source in group.sources.values():
                if source not in layers:
                    layers[source] = inputs[source] = Input(
                        shape=xir_map_shape(self._ops[source].tensor.shape), fix=self._found.fixes[source]
                    )
            for layer in ancestors([group.layer], lambda layer: layer.inputs):
                layer.inputs = [layers[group.sources[s]] if s in group.sources else s for s in layer.inputs]
            layers[name] = group.layer
        results = [name for name in names if name in needed_later]
        graph = fit_to_banks(
            LayerGraph(list(inputs.values()), [layers[name] for name in results]), self._target, Counter()
        )
        replaced = {op for name in names for op in self._groups[name].ops}
        name_layers(graph, taken=set(self.graph.ops) | set(self._ops) - replaced)
        writer = SubgraphWriter(self.graph, f"subgraph_{min(self._groups[name].ops[0] for name in names)}")
        ports = [(self._int8_name(name), self._ops[name].tensor.shape) for name in results]
        self._int8.update(zip(results, writer.write(graph, [self._int8[name] for name in inputs], ports)))
        self.graph.root.children.append(writer.subgraph)
        self.parts.append(DpuPart(writer.subgraph, graph, writer.arrays))

    def _write(self) -> None:
        edges = [(source, name) for name in self._stage for source in self._sources(name)]
        feed_dpu = {source for source, name in edges if name in self._groups}
        needed_later = {source for source, name in edges if self._stage[source] < self._stage[name]} | set(
            self._outputs
        )
        constants = {
            name for name in self._stage if all(self._ops[n].type != "data" for n in ancestors([name], self._sources))
        }
        for name in sorted(constants, key=list(self._stage).index, reverse=True):  # keep them beside their first user
            self._stage[name] = min((self._stage[user] // 2 * 2 for source, user in edges if source == name), default=0)
        for stage in sorted(set(self._stage.values())):
            names = [name for name in self._stage if self._stage[name] == stage]
            if stage % 2:
                self._write_dpu_stage(names, needed_later)
            else:
                for name in names:
                    self._write_cpu_op(self._ops[name], name in feed_dpu)
        for name in self._outputs:
            self._as_float(name)
        for op in [op for op in self.graph.ops.values() if op.type == "data"]:
            add_subgraph(self.graph, "USER", [op.name])
        for part in components(self._cpu, lambda name: self.graph.ops[name].sources):
            add_subgraph(self.graph, "CPU", part)
