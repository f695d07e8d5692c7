"""Compiles a DPU subgraph's layers, checks the result, and writes it into the subgraph."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from vitis_offload.codegen import Compiled, compile_graph
from vitis_offload.dpu import xir, xmodel
from vitis_offload.dpu.program import Port
from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.graph.views import CONSTANTS, WORKSPACE
from vitis_offload.xmodels.conventions import add_op, ddr_tap_order, fix_attributes
from vitis_offload.xmodels.write_layers import SubgraphWriter

_IN_DDR, _ON_CHIP = 1, 0


def _locate(tensor: xir.Tensor, location: int, region: int, address: int) -> None:
    tensor.attrs.update(location=location, reg_id=region, ddr_addr=address)
    if "stride" in tensor.attrs:
        tensor.attrs["stride"] = [math.prod(tensor.shape[axis + 1 :]) for axis in range(len(tensor.shape))]


def _locate_port(tensor: xir.Tensor, port: Port) -> None:
    tensor.attrs["stride"] = []
    _locate(tensor, _IN_DDR, port.region, port.address)


def attach(
    graph: xir.Graph,
    subgraph: xir.Subgraph,
    layers: LayerGraph,
    arrays: dict[str, np.ndarray],
    target: Target,
    schedule: str,
    progress: Callable[[float], None],
) -> Compiled:
    """The layers' inputs and outputs must be in the order of the subgraph's uploads and downloads."""
    ops = [graph.ops[name] for name in subgraph.all_ops()]
    stored = dict(arrays)
    for op in ops:
        if op.type.startswith("transposed"):
            weights = arrays[op.args["weights"][0]]
            stored[op.args["weights"][0]] = weights.reshape(len(weights), -1, weights.shape[3])[:, ddr_tap_order(op)]
    compiled = compile_graph(layers, target, subgraph.name, schedule, progress, stored)
    program = compiled.program
    for op in ops:
        if op.name in stored:
            _locate(op.tensor, _IN_DDR, CONSTANTS, compiled.stored[op.name])
        elif op.type != "download":  # an inner tensor may never be whole in DDR, so it claims no place there
            _locate(op.tensor, _ON_CHIP, WORKSPACE, 0)
    for op, port in zip((op for op in ops if op.type == "upload"), program.inputs, strict=True):
        _locate_port(op.tensor, port)
    for op, port in zip((op for op in ops if op.type == "download"), program.outputs, strict=True):
        _locate_port(graph.ops[op.sources[0]].tensor, port)
    subgraph.attrs = xmodel.subgraph_attributes(program, 2 * layers.multiplications)
    subgraph.children = [xir.Subgraph(child.name, ops=child.all_ops()) for child in subgraph.children]
    return compiled


def add_subgraph(graph: xir.Graph, device: str, ops: list[str]) -> None:
    attrs = xir.Attributes(device=device)
    if device == "CPU":
        attrs["runner"] = dict.fromkeys(("run", "sim", "ref"), "libvart-cpu-runner.so")
    for name in ops:
        graph.ops[name].attrs["device"] = device
    graph.root.children.append(xir.Subgraph(f"subgraph_{min(ops)}", attrs, ops))


def add_input(graph: xir.Graph, name: str, dims: tuple[int, ...], fix: int) -> str:
    name = add_op(graph, name, "data-fix", {}, dims, fix, shape=list(dims), data_type="XINT8")
    add_subgraph(graph, "USER", [name])
    return name


def add_fix2float(graph: xir.Graph, source: str) -> str:
    tensor = graph.ops[source].tensor
    return add_op(
        graph,
        f"{source}_",
        "fix2float",
        {"input": [source]},
        tensor.shape,
        None,
        **fix_attributes(tensor.attrs["fix_point"]),
    )


def standalone_xmodel(
    name: str, layers: LayerGraph, target: Target, schedule: str, progress: Callable[[float], None]
) -> tuple[bytes, Compiled]:
    """An ordinary xmodel of one DPU subgraph, whose input and output tensors are named after those layers."""
    graph = xir.Graph(name)
    sources = [add_input(graph, layer.name, (1, *layer.shape), layer.fix) for layer in layers.inputs]
    writer = SubgraphWriter(graph, name)
    downloads = writer.write(layers, sources, [(layer.name, (1, *layer.shape)) for layer in layers.outputs])
    graph.root.children.append(writer.subgraph)
    for download in downloads:
        add_subgraph(graph, "CPU", [add_fix2float(graph, download)])
    compiled = attach(graph, writer.subgraph, layers, writer.arrays, target, schedule, progress)
    return xir.serialize(graph), compiled
