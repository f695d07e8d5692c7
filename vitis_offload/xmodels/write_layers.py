"""Int8 layers as the operators of a DPU subgraph. The runner ignores them; they let the file be read back."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from vitis_offload.dpu import xir
from vitis_offload.graph.layer import Layer, LayerGraph, XirForm
from vitis_offload.ops import Constant
from vitis_offload.xmodels.conventions import JOINT, NONLINEAR, OWN_OP, add_op

_COMMON_FIELDS = {field.name for field in dataclasses.fields(Layer)}


def _own_form(layer: Layer) -> XirForm:
    attrs: dict[str, object] = {"layer": type(layer).__name__, "shape": [1, *layer.shape], "data_type": "XINT8"}
    for name in (field.name for field in dataclasses.fields(layer) if field.name not in _COMMON_FIELDS):
        value = getattr(layer, name)
        attrs[f"offload_{name}"] = value.tolist() if isinstance(value, np.ndarray) else value
    return XirForm(OWN_OP, attrs)


class SubgraphWriter:
    """Adds one DPU subgraph's operators to `graph`. `arrays` collects its constants, by operator name."""

    def __init__(self, graph: xir.Graph, name: str) -> None:
        self.graph = graph
        self.subgraph = xir.Subgraph(name, xir.Attributes(device="DPU"))
        self.arrays: dict[str, np.ndarray] = {}
        self._names: dict[Layer, str] = {}
        self._pending: list[str] = []

    def _add(
        self, name: str, kind: str, args: dict[str, list[str]], dims: Sequence[int], fix: int, **attrs: object
    ) -> str:
        self._pending.append(add_op(self.graph, name, kind, args, dims, fix, device="DPU", **attrs))
        return self._pending[-1]

    def _close_child(self) -> None:
        self.subgraph.children.append(xir.Subgraph(f"{self.subgraph.name}/{self._pending[-1]}", ops=self._pending))
        self._pending = []

    def _constant(self, name: str, array: np.ndarray, fix: int) -> str:
        name = self._add(name, "const-fix", {}, array.shape, fix, shape=list(array.shape), data_type="XINT8", data=b"")
        self.arrays[name] = array
        return name

    def _reshaped(self, name: str, dims: Sequence[int], fix: int) -> str:
        if self.graph.ops[name].tensor.shape == tuple(dims):
            return name
        return self._add(f"{name}_reshaped", "reshape-fix", {"input": [name]}, dims, fix, shape=list(dims))

    def _joint(self, name: str, operands: list[str]) -> str:
        """One tensor that hangs on all of them, since XIR aborts on an operator of our own that has several inputs."""
        dims = list(self.graph.ops[operands[0]].tensor.shape)
        mark, alike = {JOINT: True}, {"shape": dims, "data_type": "XINT8"}
        others = [self._add(f"{name}_operand", OWN_OP, {"input": [x]}, dims, 0, **alike, **mark) for x in operands[1:]]
        return self._add(
            f"{name}_operands", "eltwise-fix", {"input": [operands[0], *others]}, dims, 0, type="ADD", **mark
        )

    def _form(self, layer: Layer, name: str) -> tuple[str, dict[str, list[str]], dict[str, object]]:
        form = layer.compiled_form() or _own_form(layer)
        args = {key: [self._constant(f"{name}_{key}", values, fix)] for key, values, fix in form.parameters}
        if form.activation is None:
            return form.type, args, form.attrs
        nonlinear = next(key for key, activation in NONLINEAR.items() if activation == form.activation)
        return form.type, args, form.attrs | {"nonlinear": nonlinear}

    def write(
        self, layers: LayerGraph, sources: Sequence[str], results: Sequence[tuple[str, Sequence[int]]]
    ) -> list[str]:
        """`sources` are the outside operators that feed the inputs, and `results` each output's name and dimensions.

        Returns the names of the `download` operators.
        """
        for layer, source in zip(layers.inputs, sources):
            upload = self._add(
                f"{source}_upload", "upload", {"input": [source]}, self.graph.ops[source].tensor.shape, layer.fix
            )
            self._names[layer] = self._reshaped(upload, (1, *layer.shape), layer.fix)
            self._close_child()
        constants: dict[Layer, np.ndarray] = {layer: layer.data for layer in layers.of(Constant)}
        taken = {name for name, _ in results}
        for layer in layers.layers[len(layers.inputs) :]:
            name = f"{layer.name}_dpu" if layer.name in taken else layer.name
            if layer in constants:
                self._names[layer] = self._constant(name, constants[layer][None], layer.fix)
                continue
            kind, args, attrs = self._form(layer, name)
            # XIR gives an elementwise operator the shape of its first operand.
            operands = sorted(layer.inputs, key=lambda x: layer.broadcasts and x.shape != layer.shape)
            args["input"] = [self._names[source] for source in operands]
            if kind == OWN_OP and len(operands) > 1:
                attrs["operands"], args["input"] = args["input"], [self._joint(name, args["input"])]
            self._names[layer] = self._add(name, kind, args, (1, *layer.shape), layer.fix, **attrs)
            self._close_child()
        downloads = []
        for layer, (name, dims) in zip(layers.outputs, results):
            downloads.append(
                self._add(
                    name, "download", {"input": [self._reshaped(self._names[layer], dims, layer.fix)]}, dims, layer.fix
                )
            )
            self._close_child()
        return downloads
