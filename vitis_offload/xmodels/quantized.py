"""Finds the DPU's work in a quantized xmodel: float operators with `fix` operators between them."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from vitis_offload.dpu import xir
from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.fixedpoint import LEAKY_SLOPE, RELU6_FIX, quantize
from vitis_offload.graph.layer import Layer
from vitis_offload.ops import Add, Constant, Conv, Input, Reshape
from vitis_offload.ops.base.patterns import Unsupported, require
from vitis_offload.ops.base.xir_reading import KEEP, READERS, TAKE_GAIN, Site, same_fix, xir_map_shape
from vitis_offload.rewrite.fit import fit_conv
from vitis_offload.xmodels.conventions import ACTIVATION_OPS
from vitis_offload.xmodels.read_layers import read_layer

_RESHAPES = ("reshape", "flatten", "squeeze", "identity", "transpose")
# Rounding before one of these gives the same as rounding after it.
MOVES = (*_RESHAPES, "strided_slice", "pad", "pixel-shuffle", "concat", "maxpool2d", "reduction_max")
_TAKE_ACTIVATIONS = (
    "conv2d",
    "depthwise-conv2d",
    "transposed-conv2d",
    "transposed-depthwise-conv2d",
    "matmul",
    "scale",
    "add",
)


@dataclass
class Group:
    """Operators that the DPU runs as one. Its layer reads a placeholder Input for each of `sources`."""

    ops: list[str]
    layer: Layer
    sources: dict[Layer, str]
    warnings: list[str] = field(default_factory=list)

    @property
    def only_moves_data(self) -> bool:
        def moves(layer: Layer) -> bool:
            return layer in self.sources or (layer.only_moves and all(map(moves, layer.inputs)))

        return moves(self.layer)


def _clamped_at_six(conv: Conv) -> Layer:
    """The hardware's clamp is 6.0 only at fix point 4. Below that, saturating against 127 clamps exactly."""
    layer: Layer = replace(conv, activation=Activation.RELU)
    headroom = 127 - int(quantize(np.array(6, np.float32), conv.fix))
    for offset in (headroom, -headroom):
        constant = Constant(
            shape=(1, 1, conv.shape[2]), data=np.full((1, 1, conv.shape[2]), offset, np.int8), fix=conv.fix
        )
        layer = Add(inputs=[layer, constant], shape=conv.shape, fix=conv.fix)
    return layer


class QuantizedGraph:
    def __init__(self, graph: xir.Graph, outputs: list[str], target: Target) -> None:
        self.ops, self.target = graph.ops, target
        self.users: dict[str, list[str | None]] = {name: [None] * (name in outputs) for name in self.ops}
        for op in self.ops.values():
            for source in op.sources:
                self.users[source].append(op.name)
        self.fixes: dict[str, int] = {}  # of the values that are known to lie on an int8 grid
        self.groups: dict[str, Group] = {}  # by their last operator
        self.reasons: dict[str, str] = {}
        grouped: set[str] = set()
        for op in self.ops.values():
            if op.name in grouped or op.type in ("data", "const", "stack") or self.parameter(op.name):
                continue
            try:
                group = self._group(op)
                self.groups[group.ops[-1]] = group
                self.fixes[group.ops[-1]] = group.layer.fix
                grouped.update(group.ops)
            except Unsupported as refusal:
                self.reasons[op.name] = refusal.reason
                if self._own_fix(op) is not None:
                    self.fixes[op.name] = op.attrs["fix_point"]
                elif op.type in _RESHAPES and op.args["input"][0] in self.fixes:
                    self.fixes[op.name] = self.fixes[op.args["input"][0]]

    def _own_fix(self, op: xir.Op) -> int | None:
        int8 = op.type == "fix" and op.attrs["bit_width"] == 8 and op.attrs["if_signed"]
        return op.attrs["fix_point"] if int8 else None

    def parameter(self, name: str) -> tuple[np.ndarray, int] | None:
        op = self.ops[name]
        fix = self._own_fix(op)
        if fix is None or self.ops[op.sources[0]].type != "const":
            return None
        return quantize(np.frombuffer(self.ops[op.sources[0]].attrs["data"], np.float32), fix).reshape(
            op.tensor.shape
        ), fix

    def _only_user(self, name: str) -> xir.Op | None:
        users = self.users[name]
        return self.ops[users[0]] if len(users) == 1 and users[0] is not None else None

    def _rounded_at(self, name: str) -> int | None:
        """The fix point at which all users round this value, perhaps after moving it."""
        found = set()
        for user in self.users[name]:
            op = self.ops[user] if user else None
            found.add(None if op is None else self._rounded_at(op.name) if op.type in MOVES else self._own_fix(op))
        return found.pop() if len(found) == 1 else None

    def _activation(self, op: xir.Op) -> Activation:
        slope = op.attrs.get("alpha", LEAKY_SLOPE)
        require(math.isclose(slope, LEAKY_SLOPE, rel_tol=0.02), f"slope {slope:g} is not 26/256", KEEP)
        return ACTIVATION_OPS[op.type]

    def _chain(self, op: xir.Op) -> tuple[list[str], Activation]:
        """The operator, and the gain, activation and fix that belong to it."""
        chain, activation = [op.name], self._activation(op) if op.type in ACTIVATION_OPS else Activation.NONE
        user = self._only_user(op.name)
        if user and user.type == "mul" and op.type in TAKE_GAIN and self.ops[user.sources[-1]].type == "const":
            chain.append(user.name)
        elif (
            user
            and user.type in ACTIVATION_OPS
            and (op.type in _TAKE_ACTIVATIONS or (op.type, user.type) == ("mul", "relu"))
        ):
            activation = self._activation(user)
            chain.append(user.name)
        user = self._only_user(chain[-1])
        if user and op.type != "fix" and self._own_fix(user) is not None:
            chain.append(user.name)
        return chain, activation

    def _unflattened(self, name: str) -> tuple[str, np.ndarray] | None:
        """If a dense layer's input is a transposed and flattened map: that map, and where each element came from."""
        path = []
        while self.ops[name].type in (*_RESHAPES, "fix") and (self.ops[name].type != "fix" or self._is_idle_fix(name)):
            path.append(self.ops[name])
            name = self.ops[name].args["input"][0]
        if (
            name not in self.fixes
            or not any(op.type == "transpose" for op in path)
            or math.prod(path[0].tensor.shape[:-1]) > 1
        ):
            return None
        index = np.arange(math.prod(self.ops[name].tensor.shape)).reshape(self.ops[name].tensor.shape)
        for op in reversed(path):
            index = index.transpose(op.attrs["order"]) if op.type == "transpose" else index.reshape(op.tensor.shape)
        return name, index.ravel()

    def _is_idle_fix(self, name: str) -> bool:
        source = self.ops[name].sources[0]
        while source not in self.fixes and self.ops[source].type in _RESHAPES:
            source = self.ops[source].args["input"][0]
        return (
            self.ops[self.ops[name].sources[0]].type in _RESHAPES
            and self.fixes.get(source) == self.ops[name].attrs["fix_point"]
        )

    def _group(self, op: xir.Op) -> Group:
        require(op.type in READERS and not op.type.endswith("-fix"), f"the DPU has no engine for {op.type}", KEEP)
        chain, activation = self._chain(op)
        placeholders: dict[str, Layer] = {}
        flattened = self._unflattened(op.sources[0]) if op.type == "matmul" else None

        def layer(name: str) -> Layer:
            constant = self.parameter(name)
            if constant:
                return Constant(
                    shape=xir_map_shape(constant[0].shape),
                    data=constant[0].reshape(xir_map_shape(constant[0].shape)),
                    fix=constant[1],
                )
            name = flattened[0] if flattened else name
            require(name in self.fixes, "its input is not quantized to 8 bits", KEEP)
            source = placeholders.setdefault(
                name, Input(shape=xir_map_shape(self.ops[name].tensor.shape), fix=self.fixes[name])
            )
            return (
                Reshape(inputs=[source], shape=(1, 1, math.prod(source.shape)), fix=source.fix) if flattened else source
            )

        last = self.ops[chain[-1]]
        fix = self._own_fix(last) if last.type == "fix" else self._rounded_at(last.name)
        if fix is None and op.type in MOVES:
            fix = min(layer(name).fix for name in op.args["input"])
        require(fix is not None and op.type != "argmax", "its output is not quantized to 8 bits", KEEP)
        warnings: list[str] = []
        result = read_layer(
            Site(
                op,
                fix or 0,
                activation,
                self.target,
                lambda n: self.ops[n].tensor.shape,
                layer,
                self.parameter,
                warnings.append,
            )
        )
        conv = result if result.weight_count else result.inputs[0]
        if isinstance(conv, Conv):
            if flattened:
                conv.weights = np.ascontiguousarray(conv.weights[..., np.argsort(flattened[1])])
            fit_conv(conv, self.target, Counter())
            conv.check_shifts()
            if conv.has_relu6 and conv.fix < RELU6_FIX:
                result = same_fix(Reshape.of(_clamped_at_six(conv), result.shape), conv)
        if result.broadcasts:
            result.check_shifts()
        result.origin = op.name
        return Group(chain, result, {source: name for name, source in placeholders.items()}, warnings)
