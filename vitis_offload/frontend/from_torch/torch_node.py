"""One node of an exported program as its converter sees it, and the table of converters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm

from vitis_offload.frontend.lowering.converters import Converters
from vitis_offload.frontend.lowering.resizing import Coordinates

OWN_OPERATORS = "vitis_offload"  # their namespace in PyTorch


def type_name(kind: Any) -> str:
    return str(kind).removeprefix("torch.")


def known(x: Any) -> np.ndarray | None:
    return x.value.numpy() if isinstance(x, tvm.ir.GenericConst) else None


@dataclass
class Call:
    node: Any
    coordinates: dict[str, Coordinates]

    @property
    def op(self) -> str:
        """Without its overload."""
        return self.node.target.__name__.partition(".")[0]

    @property
    def result(self) -> Any:
        """PyTorch's stand-in for the first output, which has its shape and type."""
        value = self.node.meta["val"]
        return value[0] if isinstance(value, (list, tuple)) else value

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.result.shape)

    @property
    def dtype(self) -> str:
        """Of each part, if it is complex."""
        return type_name(self.result.dtype.to_real())

    def arguments(self) -> list[Any]:
        """All of them, in the order of the operator's schema."""
        rest = self.node.target._schema.arguments[len(self.node.args) :]
        return [*self.node.args, *(self.node.kwargs.get(argument.name, argument.default_value) for argument in rest)]


# Each takes the call and its arguments, with tensors as Relax expressions. A name without an overload stands for all.
CONVERTERS = Converters()
converts = CONVERTERS.register
