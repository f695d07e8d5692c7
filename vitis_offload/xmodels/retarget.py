"""Reads a compiled DPU subgraph's layers and weights back."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from vitis_offload.dpu import xir
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.names import name_layers
from vitis_offload.ops import Constant, Input
from vitis_offload.ops.base.patterns import Unsupported
from vitis_offload.ops.base.xir_reading import Site, xir_map_shape
from vitis_offload.rewrite.fit import fit_to_banks
from vitis_offload.xmodels.conventions import JOINT, NONLINEAR, ddr_tap_order
from vitis_offload.xmodels.read_layers import read_layer


def _constants(ops: list[xir.Op], program: Program) -> dict[str, np.ndarray]:
    """AMD's compiler empties the operators' data, so the weights exist only in the constant region."""
    arrays = {}
    for op in ops:
        if op.type == "const-fix":
            attrs = op.tensor.attrs
            data, offset = (
                (op.attrs["data"], 0)
                if op.attrs.get("data")
                else (program.constants[attrs["reg_id"]], attrs["ddr_addr"])
            )
            arrays[op.name] = np.frombuffer(data, np.int8, math.prod(op.tensor.shape), offset).reshape(op.tensor.shape)
    for name, op in {op.args["weights"][0]: op for op in ops if op.type.startswith("transposed")}.items():
        stored = arrays[name]
        if math.prod(op.attrs["kernel"]) != math.prod(stored.shape[1:3]):
            raise ValueError(f"the kernel of {op.name!r} does not match its weights")
        arrays[name] = stored.reshape(len(stored), -1, stored.shape[3])[:, np.argsort(ddr_tap_order(op))].reshape(
            stored.shape
        )
    return arrays


def read_back(
    graph: xir.Graph, subgraph: xir.Subgraph, program: Program, target: Target
) -> tuple[LayerGraph, dict[str, np.ndarray]]:
    """The subgraph as layers that fit `target`, and its constants by operator name."""
    listed = [graph.ops[name] for name in subgraph.all_ops()]
    arrays, members = _constants(listed, program), set(subgraph.all_ops())
    layers: dict[str, Layer] = {}

    def parameter(name: str) -> tuple[np.ndarray, int] | None:
        return (arrays[name], graph.ops[name].tensor.attrs["fix_point"]) if name in arrays else None

    for op in (op for op in graph.ops.values() if op.name in members and op.type != "download"):
        fix, shape = op.tensor.attrs.get("fix_point", 0), xir_map_shape(op.tensor.shape)
        nonlinear = op.attrs.get("nonlinear") or "NONE"
        if op.type == "upload" or JOINT in op.attrs:  # no layer reads a joint
            layers[op.name] = Input(shape=shape, fix=fix)
        elif op.type == "const-fix":
            layers[op.name] = Constant(shape=shape, data=arrays[op.name].reshape(shape), fix=fix)
        else:
            try:
                if nonlinear not in NONLINEAR:
                    raise Unsupported(f"the DPUCZDX8G has no fused {nonlinear}", "")
                site = Site(
                    op,
                    fix,
                    NONLINEAR[nonlinear],
                    target,
                    lambda n: graph.ops[n].tensor.shape,
                    layers.__getitem__,
                    parameter,
                    lambda _: None,
                )
                layers[op.name] = read_layer(site)
            except Unsupported as refusal:
                raise OffloadError(f"Cannot compile {op.name!r} ({op.type}) for {target}: {refusal.reason}.") from None
        layers[op.name].origin = op.name
    inputs = [layers[op.name] for op in listed if op.type == "upload"]
    outputs = [layers[op.sources[0]] for op in listed if op.type == "download"]
    try:
        fitted = fit_to_banks(LayerGraph(inputs, outputs), target, Counter())
    except Unsupported as refusal:
        raise OffloadError(
            f"Cannot compile {subgraph.name!r} for {target}: {refusal.reason}. {refusal.way_out}"
        ) from None
    name_layers(fitted)
    return fitted, arrays
