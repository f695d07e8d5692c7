"""Gives an ONNX file that was exported at one size another, as exporting it again would.

The size is baked into the targets of its reshapes and resizes, and into its tables of anchors. Those are worked out
anew. Whatever else hangs on the size is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.fixedpoint import sqnr
from vitis_offload.frontend.examples import example_inputs
from vitis_offload.frontend.from_onnx.onnx_axes import Axes, Inexact, Size
from vitis_offload.frontend.from_onnx.onnx_node import session
from vitis_offload.frontend.from_onnx.onnx_shapes import Shapes
from vitis_offload.media.preprocess import image_size, takes_images

Inputs = Mapping[str, tuple[int, ...]]
_WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Where", "PRelu", "Concat")
_LEAST_SQNR = 35  # of the way back, whose anchors lack the rounding that the original's may have
_TO_THE_END = np.iinfo(np.int32).max


def _attribute(node: Any, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), default)


class _Resizer:
    def __init__(self, original: Any, old: Inputs, new: Inputs) -> None:
        self.original, self.proto, self.inputs = original, onnx.ModelProto(), new
        self.proto.CopyFrom(original)
        self.old, self.new, self.axes = Shapes(original, old), Shapes(self.proto, new), Axes()
        images = [(old[name], new[name]) for name in old if old[name] != new[name]]
        self._sides = [Size(*sides) for before, after in images for sides in zip(*map(image_size, (before, after)))]
        self._places: set[str] = set()  # tensors that hold indices along an axis that changes
        self._decoded: set[str] = set()  # those that come after a reshape or a table, and so may be coordinates

    def _sizes(self, name: str) -> list[Size]:
        return [Size(*both) for both in zip(self.old[name], self.new[name])]

    def _set(self, node: Any, index: int, value: np.ndarray) -> None:
        node.input[index] = f"{node.output[0]} (input {index}, resized)"
        while self.new.is_fixed(node.input[index]):  # the file has been resized before
            node.input[index] += "'"
        tensor = numpy_helper.from_array(value, node.input[index])
        self.proto.graph.initializer.append(tensor)
        self.new.add_constant(tensor)

    def _is_baked(self, name: str) -> bool:
        """Not worked out from a shape that changes."""
        return self.old.is_fixed(name) and np.array_equal(self.old.value(name), self.new.value(name))

    def _reshape(self, node: Any) -> None:
        shape = self.axes.reshaped(self._sizes(node.input[0]), self.old[node.output[0]])
        self._decoded.add(node.output[0])
        if node.op_type == "Reshape":
            self._set(node, 1, np.array(shape, np.int64))

    def _resize(self, node: Any) -> None:
        if len(node.input) > 3 and node.input[3] and self._is_baked(node.input[3]):
            pairs = list(zip(self._sizes(node.input[0]), self.old[node.output[0]]))
            if any(size.new * made % size.old for size, made in pairs) or _attribute(node, "axes"):
                raise Inexact("resizes to a fixed size, by no factor that suits the new one")
            self._set(node, 3, np.array([size.new * made // size.old for size, made in pairs], np.int64))

    def _window(self, node: Any) -> None:
        """A window over the whole map stays one."""
        sizes = self._sizes(node.input[0])[2:]
        kernel = _attribute(node, "kernel_shape") or list(self.old[node.input[1]][2:])
        if kernel != [size.old for size in sizes] or set(self.old[node.output[0]][2:]) != {1}:
            return
        if node.op_type == "Conv":
            raise Inexact("has a weight for each position")
        next(x for x in node.attribute if x.name == "kernel_shape").ints[:] = [size.new for size in sizes]

    def _product(self, node: Any) -> None:
        if self.old.is_fixed(node.input[1]) and self._sizes(node.input[0])[-1].changes:
            raise Inexact("has a weight for each position")

    def _slice(self, node: Any) -> None:
        """Every n-th pixel of a whole side can follow. Any other part of a side cannot."""
        sizes, given = self._sizes(node.input[0]), [*node.input[1:], "", "", "", ""][:4]
        if not all(self._is_baked(name) for name in given if name):
            return
        starts, ends, axes, steps = (
            self.old.value(name).tolist() if name else _attribute(node, key)
            for name, key in zip(given, ("starts", "ends", "axes", "steps"))
        )
        for at, (start, axis) in enumerate(zip(starts, axes or range(len(starts)))):
            step, size = steps[at] if steps else 1, sizes[axis]
            if size.changes and ends[at] >= size.old and 0 <= start < step and given[1]:
                ends[at] = _TO_THE_END
            elif size.changes and not (step > 0 and start >= 0 and (ends[at] < 0 or ends[at] > max(size))):
                raise Inexact("cuts a map at fixed positions")
        if given[1]:
            self._set(node, 2, np.array(ends, self.old.value(given[1]).dtype))

    def _pick(self, node: Any) -> None:
        is_by_constants = node.op_type == "Split" or self._is_baked(node.input[1])
        if self._sizes(node.input[0])[_attribute(node, "axis", 0)].changes and is_by_constants:
            raise Inexact("cuts a map at fixed positions")

    def _rank(self, node: Any) -> None:
        if self._sizes(node.input[0])[_attribute(node, "axis", -1 if node.op_type == "TopK" else 0)].changes:
            self._places.add(node.output[-1])

    def _broadcast(self, node: Any) -> None:
        varying = [name for name in node.input if not self.old.is_fixed(name)]
        joined = _attribute(node, "axis") if node.op_type == "Concat" else None
        sizes = {-1 - at: x for name in varying for at, x in enumerate(self._sizes(name)[::-1]) if x.changes}
        if joined is not None:
            self.axes.note_joined([self._sizes(name)[joined] for name in node.input])
            sizes.pop(joined % -len(self.old[varying[0]]) or -len(self.old[varying[0]]), None)
        for index, name in enumerate(node.input):
            shape = self.new[name]
            along = {at: x for at, x in sizes.items() if name not in varying and shape[at:][:1] == (x.old,) > (1,)}
            if along := {at: x for at, x in along.items() if -at <= len(shape)}:
                table = self.new.value(name)
                for at, size in along.items():
                    table = self.axes.table(table, len(shape) + at, size)
                self._set(node, index, table)
                self._decoded.add(node.output[0])

    def _check_numbers(self, node: Any) -> None:
        """Arithmetic can hold the size too, where no shape shows it."""
        if node.op_type in ("Div", "Mod") and node.input[0] in self._places:
            raise Inexact("turns indices into positions by a fixed size")
        if node.op_type in ("Mul", "Div", "Clip", "Min") and self._decoded.intersection(node.input):
            constants = [self.old.value(name).ravel() for name in node.input if name and self._is_baked(name)]
            numbers = np.concatenate([[], *(x for x in constants if x.size <= 4)])
            for side in (side.old for side in self._sides if side.changes):
                if np.isclose(numbers[:, None], [side, side - 1, 1 / side], rtol=1e-3, atol=0).any():
                    raise Inexact(f"has the input's size, {side}, among its constants")

    def _follow(self, node: Any) -> None:
        rules: dict[str, Callable[[Any], None]] = {
            **dict.fromkeys(("Reshape", "Flatten"), self._reshape),
            **dict.fromkeys(("Conv", "MaxPool", "AveragePool"), self._window),
            **dict.fromkeys(("Split", "Gather", "GatherElements"), self._pick),
            **dict.fromkeys(("TopK", "ArgMax", "ArgMin"), self._rank),
            **dict.fromkeys(_BROADCASTING, self._broadcast),
            **dict.fromkeys(("Gemm", "MatMul"), self._product),
            "Resize": self._resize,
            "Slice": self._slice,
        }
        varying = [name for name in node.input if name and not self.old.is_fixed(name)]
        self._check_numbers(node)
        if any(size.changes for name in varying for size in self._sizes(name)):
            if node.op_type in ("GridSample", "RoiAlign", "GatherND", "ScatterND"):
                raise Inexact("goes by positions that may be for the old size")
            if node.op_type in rules:
                rules[node.op_type](node)
        self.new.add(node)
        if node.op_type in _WINDOWS:
            for size in self._sizes(node.output[0]):
                self.axes.note_map(size)
            self._decoded -= {node.output[0]}
        else:
            self._decoded |= {*node.output} if self._decoded.intersection(node.input) else set()
        self._places |= {*node.output} if self._places.intersection(node.input[:1]) else set()

    def _check_stride(self) -> None:
        """Padding and upsampling were exported for sizes that every stride divides."""
        maps = [self.old[node.output[0]] for node in self.original.graph.node if node.op_type in _WINDOWS]
        rows, columns = self._sides[:2]
        steps = [(rows.old / shape[2], columns.old / shape[3]) for shape in maps if len(shape) == 4 and shape[2] > 1]
        stride = max((int(down) for down, across in steps if down == across and down.is_integer()), default=1)
        if rows.new % stride or columns.new % stride:
            raise Inexact(f"its sides must be multiples of {stride}")

    def resized(self) -> Any:
        graph = self.proto.graph
        for node in self.original.graph.node:
            _naming(node, self.old.add, "has a shape that cannot be worked out")
        self._check_stride()
        for node in graph.node:
            _naming(node, self._follow, "does not take that size")
        weights = [value for value in graph.input if value.name not in self.inputs]
        for value in [*(value for value in graph.input if value not in weights), *graph.output]:
            sizes = [onnx.TensorShapeProto.Dimension(dim_value=size) for size in self.new[value.name]]
            value.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=sizes))
        del graph.value_info[:]
        self.proto.ir_version = max(self.proto.ir_version, 4)  # from which a constant need not be an input too
        return self.proto


def _naming(node: Any, step: Callable[[Any], None], otherwise: str) -> None:
    name = f"its {node.op_type} {node.name or node.output[0]!r}"
    try:
        step(node)
    except Inexact as reason:
        raise Inexact(f"{name} {reason}") from None
    except Exception as error:
        raise Inexact(f"{name} {otherwise} ({first_line(error)})") from error


def _outputs(proto: Any, shapes: Inputs) -> list[np.ndarray]:
    kinds = {value.name: value.type.tensor_type.elem_type for value in proto.graph.input}
    examples = zip(shapes, example_inputs(list(shapes.values())))
    given = {name: x.astype(helper.tensor_dtype_to_np_dtype(kinds[name])) for name, x in examples}
    try:
        return session(proto).run(None, given)
    except Exception as error:
        raise Inexact(f"it then fails to run ({first_line(error)})") from error


def _check(original: Any, resized: Any, old: Inputs, new: Inputs) -> None:
    """Taken back to the file's own size by the same rules, it must give the file's own answers."""
    _outputs(resized, new)
    for wanted, got in zip(_outputs(original, old), _outputs(_Resizer(resized, new, old).resized(), old)):
        if wanted.shape != got.shape or not (np.array_equal(wanted, got) or sqnr(wanted, got) > _LEAST_SQNR):
            raise Inexact("resized and taken back to its own size, it does not give its own answers")


def at_size(proto: Any, shapes: Sequence[tuple[int, ...]], path: Path) -> Any:
    """The model itself, unless the rows or columns that it fixes for an image are not those of `shapes`."""
    constants = {tensor.name for tensor in proto.graph.initializer}
    declared = [value for value in proto.graph.input if value.name not in constants]
    new, old = dict(zip((value.name for value in declared), shapes)), {}
    for value, shape in zip(declared, shapes):
        own = [size.dim_value for size in value.type.tensor_type.shape.dim]
        old[value.name] = tuple(a if a > 0 else b for a, b in zip(own, shape)) if len(own) == len(shape) else shape
    changed = [(old[name], new[name]) for name in new if old[name] != new[name]]
    if len(declared) != len(shapes) or not changed or not all(_differ_in_size(*pair) for pair in changed):
        return proto
    try:
        resized = _Resizer(proto, old, new).resized()
        _check(proto, resized, old, new)
    except Inexact as reason:
        before, after = ("x".join(map(str, shape)) for shape in changed[0])
        raise OffloadError(
            f"{path} was exported for {before}, and cannot be given {after} exactly: {reason}.\n"
            "Export it again at the size that you want, or leave out --input-shape."
        ) from None
    return resized


def _differ_in_size(old: tuple[int, ...], new: tuple[int, ...]) -> bool:
    """And in nothing else."""
    channels = 1 if old[1:2] in ((1,), (3,)) else 3
    return takes_images(old) and (old[0], old[channels]) == (new[0], new[channels])
