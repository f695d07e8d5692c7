"""A partition as a Relax module: `main`, and one function for each DPU subgraph."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax, te

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.source import Node
from vitis_offload.partitioning.partitioner import Partition, Subgraph
from vitis_offload.partitioning.rearrange import same_order

# (builder, subgraph, its float inputs) -> its float outputs
CallSubgraph = Callable[[Any, Subgraph, list[Any]], list[Any]]


def _shape(x: Any) -> tuple[int, ...]:
    return tuple(int(size) for size in x.ty.shape.values)


def _reshaped(builder: Any, x: Any, shape: Sequence[int]) -> Any:
    return x if _shape(x) == tuple(shape) else builder.emit(relax.op.reshape(x, tuple(shape)))


def _permuted(builder: Any, x: Any, order: Sequence[int]) -> Any:
    dims = _shape(x)
    if same_order(tuple(order), tuple(range(len(dims))), dims):
        return _reshaped(builder, x, [dims[axis] for axis in order])
    return builder.emit(relax.op.permute_dims(x, [int(axis) for axis in order]))


def _items(builder: Any, call: Any, count: int) -> list[Any]:
    result = builder.emit(call)
    return [builder.emit(relax.TupleGetItem(result, index)) for index in range(count)] if count > 1 else [result]


def _emit_main(builder: Any, partition: Partition, names: Sequence[str], call: CallSubgraph) -> None:
    source = partition.source
    params = [
        relax.Var(re.sub(r"\W", "_", name), relax.TensorType(x.shape, x.dtype)) for name, x in zip(names, source.inputs)
    ]
    values: dict[Node | Layer, Any] = dict(zip(source.inputs, params))

    def upload(key: Any) -> Any:
        if isinstance(key, Layer):
            return values[key]
        node, layout = key
        return _reshaped(builder, _permuted(builder, values[node], layout.order), (1, *layout.shape))

    def compute(node: Node) -> Any:
        if node.value is not None:
            return relax.const(np.array(node.value, order="C"), node.dtype)
        if node not in partition.downloads:
            assert node.build is not None
            return builder.emit(node.build(*(values[arg] for arg in node.args)))
        layer, order = partition.downloads[node]
        x = _permuted(
            builder, _reshaped(builder, values[layer], [node.shape[axis] for axis in order]), np.argsort(order).tolist()
        )
        return builder.emit(relax.op.astype(x, node.dtype)) if layer.gives_index else x

    with builder.function("main", params):
        with builder.dataflow():
            for step in partition.steps:
                if isinstance(step, Subgraph):
                    values.update(zip(step.output_keys, call(builder, step, [upload(key) for key in step.input_keys])))
                elif step not in values:
                    values[step] = compute(step)
            outputs = [values[node] for node in source.outputs]
            result = builder.emit_output(outputs if len(outputs) > 1 else outputs[0])
        builder.emit_func_output(result)


def _emit_subgraph(builder: Any, subgraph: Subgraph) -> Any:
    graph = subgraph.graph
    params = [relax.Var(layer.name, relax.TensorType((1, *layer.shape), "float32")) for layer in graph.inputs]
    with builder.function(subgraph.name, params, attrs={"Compiler": "vitis_ai"}):
        with builder.dataflow():
            outputs = graph.run(params, lambda layer, *x: builder.emit(layer.to_relax(*x), layer.name))
            result = builder.emit_output(outputs if len(outputs) > 1 else outputs[0])
        return builder.emit_func_output(result)


def float_module(partition: Partition, names: Sequence[str]) -> tvm.IRModule:
    """All in float and plain Relax, so that TVM can compile and run it as it is."""
    builder = relax.BlockBuilder()
    functions = {subgraph.name: _emit_subgraph(builder, subgraph) for subgraph in partition.subgraphs}
    _emit_main(builder, partition, names, lambda b, sub, x: _items(b, functions[sub.name](*x), len(sub.graph.outputs)))
    return builder.get()


def _quantize(x: Any, *mapped: Any, fix: int) -> Any:
    def rounded(*at: Any) -> Any:
        held = (x[at] - mapped[1][at[-1]]) / mapped[0][at[-1]] if mapped else x[at]
        return te.min(te.max(te.floor(held * math.ldexp(1, fix) + 0.5), -128.0), 127.0).astype("int8")

    return te.compute(x.shape, rounded, name="quantize")


def _dequantize(x: Any, *mapped: Any, fix: int) -> Any:
    def real(*at: Any) -> Any:
        held = x[at].astype("float32") * math.ldexp(1, -fix)
        return held * mapped[0][at[-1]] + mapped[1][at[-1]] if mapped else held

    return te.compute(x.shape, real, name="dequantize")


def _converted(builder: Any, convert: Callable[..., Any], values: list[Any], ports: list[Layer]) -> list[Any]:
    hint = convert.__name__.removeprefix("_")
    return [
        builder.emit_te(convert, x, *map(relax.const, port.port_map or ()), fix=port.fix, primfunc_name_hint=hint)
        for x, port in zip(values, ports)
    ]


def cpu_module(
    partition: Partition, names: Sequence[str], quantized: Mapping[str, LayerGraph] | None = None
) -> tvm.IRModule:
    """`main` alone. It calls each subgraph by name, and what answers is bound when the VM is made.

    With `quantized`, int8 crosses that seam; without, float does.
    """

    def call(builder: Any, subgraph: Subgraph, inputs: list[Any]) -> list[Any]:
        graph = subgraph.graph if quantized is None else quantized[subgraph.name]
        types = [
            relax.TensorType((1, *layer.shape), "float32" if quantized is None else "int8") for layer in graph.outputs
        ]
        if quantized is not None:
            inputs = _converted(builder, _quantize, inputs, graph.inputs)
        outputs = _items(builder, relax.call_dps_packed(subgraph.name, inputs, types), len(types))
        return outputs if quantized is None else _converted(builder, _dequantize, outputs, graph.outputs)

    builder = relax.BlockBuilder()
    _emit_main(builder, partition, names, call)
    return builder.get()
