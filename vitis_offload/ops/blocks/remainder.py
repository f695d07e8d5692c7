"""What rounding took off a sum, so that the next sum can put it back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from vitis_offload.graph.layer import Layer
from vitis_offload.ops.arithmetic.elementwise import Add, added
from vitis_offload.ops.base.composite import Composite
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.blocks.totals import step_conv


@dataclass(eq=False, repr=False, kw_only=True)
class Remainder(Composite):
    """Its inputs are a coarse term, a fine one, and their rounded sum. It is exact at the fine one's fix point."""

    def forward(self, *x: Any) -> Any:
        return x[0] + x[1] - x[2]

    def to_relax(self, *x: Any) -> Any:
        return relax.op.subtract(relax.op.add(x[0], x[1]), x[2])

    def steps(self) -> Layer:
        (coarse, fine, total), count = self.inputs, self.shape[2]
        minus = step_conv(total, -np.ones((count, 1, 1, 1)), np.zeros(count), total.fix)
        return added(Add(inputs=[coarse, minus], shape=self.shape, fix=self.fix), fine)
