"""A partition as a Relax module: `main`, and one function for each DPU subgraph."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax, te

from vitis_offload.cpu.in_place import Levels
from vitis_offload.cpu.schedules import AS_WRITTEN
from vitis_offload.fixedpoint import dequantize
from vitis_offload.graph.layer import Layer, LayerGraph, ancestors
from vitis_offload.graph.source import Node, moved_values
from vitis_offload.ops.curves.formula import Formula, tabulate
from vitis_offload.partitioning.partitioner import Partition, Subgraph
from vitis_offload.partitioning.rearrange import same_order
from vitis_offload.partitioning.sparse import Reading

# (builder, subgraph, its inputs) -> its outputs
CallSubgraph = Callable[[Any, Subgraph, list[Any]], list[Any]]
_INJECTIVE = 2  # TVM's op pattern that lets it be fused with the rearrangements after it


class Entry(NamedTuple):
    """The function `frame`, beside `main`."""

    partition: Partition  # which may end in other outputs
    from_int8: bool  # it takes the first subgraph's input, in place of the model's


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


def _looked_up(levels: Any, table: Any) -> Any:
    def element(*at: Any) -> Any:
        return table[at[-1] if int(table.shape[0]) > 1 else 0, levels[at].astype("int32") + 128]

    return te.compute(levels.shape, element, name="look_up")


class _Function:
    """Emits a partition's steps. With `quantized`, int8 crosses to the subgraphs."""

    def __init__(
        self, builder: Any, partition: Partition, call: CallSubgraph, quantized: Mapping[str, LayerGraph] | None = None
    ) -> None:
        self.builder, self.partition, self._call, self._quantized = builder, partition, call, quantized
        self._values: dict[Node | Layer, Any] = {}
        self._levels: dict[Layer, tuple[Any, Layer]] = {}  # each output as int8, and its port
        self._tabled = {} if quantized is None else partition.tabled

    def _uploaded(self, key: Any) -> Any:
        if isinstance(key, Layer) and key in self._levels:  # anew, so that it is fused with the quantizing after it
            levels, port = self._levels[key]
            return _converted(self.builder, _dequantize, [levels], [port])[0]
        if isinstance(key, Layer):
            return self._values[key]
        node, layout = key
        return _reshaped(self.builder, _permuted(self.builder, self._value(node), layout.order), (1, *layout.shape))

    def _downloaded(self, node: Node, held: Any, order: Sequence[int] | None = None) -> Any:
        order = self.partition.downloads[node][1] if order is None else order
        x = _reshaped(self.builder, held, [node.shape[axis] for axis in order])
        return _permuted(self.builder, x, np.argsort(order).tolist())

    def _through_table(self, node: Node, formula: Formula) -> Any:
        """The formula is applied first, and the rearrangements after it."""
        if node not in self.partition.downloads:
            moved = [self._through_table(arg, formula) for arg in moved_values(node)]
            assert node.build is not None
            return self.builder.emit(node.build(*moved, *map(self._value, node.args[len(moved) :])))
        levels, port = self._levels[self.partition.downloads[node][0]]
        real = port.real(dequantize(np.arange(-128, 128)[:, None], port.fix))
        table = relax.const(np.ascontiguousarray(tabulate(formula, real).T, np.float32))
        kernel = {"primfunc_name_hint": "look_up", "primfunc_attrs": {"op_pattern": _INJECTIVE}}
        return self._downloaded(node, self.builder.emit_te(_looked_up, levels, table, **kernel))

    def _read(self, node: Node, reading: Reading) -> Any:
        data, port = self._levels.get(reading.port) or (self._values[reading.port], None)
        step, maps = (math.ldexp(1, -port.fix), port.port_map or ()) if port else (1.0, ())
        operands = list(map(self._value, reading.operands))
        result = self.builder.emit_te(
            lambda data, *x: reading.kernel(Levels(data, step, x[: len(maps)]), x[len(maps) :]),
            data,
            *map(relax.const, maps),
            *operands,
            primfunc_name_hint=f"{node.op.rpartition('.')[2]}_in_place",
            primfunc_attrs=AS_WRITTEN,
        )
        return self._downloaded(node, result, reading.order) if reading.order else result

    def _computed(self, node: Node) -> Any:
        if node.value is not None:
            return relax.const(np.array(node.value, order="C"), node.dtype)
        if reading := self.partition.readings.get(node):
            return self._read(node, reading)
        if chain := self._tabled.get(node):
            return self._through_table(chain.entry, chain.formula())
        if node not in self.partition.downloads:
            assert node.build is not None
            return self.builder.emit(node.build(*map(self._value, node.args)))
        layer = self.partition.downloads[node][0]
        x = self._downloaded(node, self._values[layer])
        return self.builder.emit(relax.op.astype(x, node.dtype)) if layer.gives_index else x

    def _value(self, node: Node) -> Any:
        """It is emitted when it is first needed, so that an entry leaves out what it does without."""

        def missing(node: Node) -> list[Node]:
            return [] if node in self._values or node in self._tabled else self.partition.operands(node)

        for each in ancestors([node], missing):
            if each not in self._values:
                self._values[each] = self._computed(each)
        return self._values[node]

    def _run(self, subgraph: Subgraph, given: list[Any] | None) -> None:
        inputs = given or [self._uploaded(key) for key in subgraph.input_keys]
        if self._quantized is None:
            outputs = self._call(self.builder, subgraph, inputs)
        else:
            graph = self._quantized[subgraph.name]
            levels = self._call(
                self.builder, subgraph, given or _converted(self.builder, _quantize, inputs, graph.inputs)
            )
            self._levels.update(zip(subgraph.output_keys, zip(levels, graph.outputs)))
            outputs = _converted(self.builder, _dequantize, levels, graph.outputs)
        self._values.update(zip(subgraph.output_keys, outputs))

    def emit(self, name: str, input_names: Sequence[str], from_int8: bool = False) -> None:
        source, subgraphs = self.partition.source, self.partition.subgraphs
        kinds = [
            ((1, *subgraphs[0].graph.inputs[0].shape), "int8") if from_int8 else (x.shape, x.dtype)
            for x in source.inputs
        ]
        params = [relax.Var(re.sub(r"\W", "_", x), relax.TensorType(*kind)) for x, kind in zip(input_names, kinds)]
        self._values.update({} if from_int8 else zip(source.inputs, params))
        with self.builder.function(name, params):
            with self.builder.dataflow():
                for subgraph in subgraphs:
                    self._run(subgraph, params if from_int8 and subgraph is subgraphs[0] else None)
                outputs = list(map(self._value, source.outputs))
                result = self.builder.emit_output(outputs if len(outputs) > 1 else outputs[0])
            self.builder.emit_func_output(result)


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
    main = _Function(builder, partition, lambda b, sub, x: _items(b, functions[sub.name](*x), len(sub.graph.outputs)))
    main.emit("main", names)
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
    partition: Partition,
    names: Sequence[str],
    quantized: Mapping[str, LayerGraph] | None = None,
    entry: Entry | None = None,
) -> tvm.IRModule:
    """The CPU's part alone. It calls each subgraph by name, and what answers is bound when the VM is made.

    With `quantized`, int8 crosses that seam; without, float does.
    """

    def call(builder: Any, subgraph: Subgraph, inputs: list[Any]) -> list[Any]:
        graph, dtype = (subgraph.graph, "float32") if quantized is None else (quantized[subgraph.name], "int8")
        types = [relax.TensorType((1, *layer.shape), dtype) for layer in graph.outputs]
        return _items(builder, relax.call_dps_packed(subgraph.name, inputs, types), len(types))

    builder = relax.BlockBuilder()
    _Function(builder, partition, call, quantized).emit("main", names)
    if entry:
        _Function(builder, entry.partition, call, quantized).emit("frame", names, entry.from_int8)
    return builder.get()
