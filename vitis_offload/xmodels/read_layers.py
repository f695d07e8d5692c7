"""Reads any XIR operator as an int8 layer, with the reader that its family in `ops` registered."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.graph.layer import Layer
from vitis_offload.ops import Add, Conv, Reshape
from vitis_offload.ops.arithmetic.activated_sum import activated_sum
from vitis_offload.ops.base.patterns import Unsupported, require
from vitis_offload.ops.base.xir_reading import KEEP, READERS, Site, reads, same_fix
from vitis_offload.xmodels.conventions import FORMER_OWN_OP, OWN_OP


@reads(OWN_OP, FORMER_OWN_OP)
def _own(site: Site) -> Layer:
    require("layer" in site.attrs, f"the DPU has no engine for {site.op.type}", KEEP)
    kind = Layer.kinds[site.attrs["layer"]]
    values: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        if f"offload_{field.name}" in site.attrs:
            value = site.attrs[f"offload_{field.name}"]
            values[field.name] = (
                np.array(value) if "ndarray" in str(field.type) else tuple(value) if isinstance(value, list) else value
            )
    operands = site.attrs.get("operands", site.op.args["input"])
    layer = kind(inputs=[site.layer(name) for name in operands], shape=site.shape, **values)
    layer.check_limits(site.target)
    return layer


def read_layer(site: Site) -> Layer:
    """A new layer, with the site's fix point. Layers that it needs on the way are its inputs."""
    require(site.op.type in READERS, f"the DPU has no engine for {site.op.type}", KEEP)
    layer = READERS[site.op.type](site)
    if layer.shape != site.shape:
        raise ValueError(f"the shape of {site.op.name!r} does not follow from its inputs")
    if isinstance(layer, Add) and site.activation in (Activation.LEAKY, Activation.RELU6):
        layer = activated_sum(layer, site.activation, site.target)
    if any(layer is site.layer(name) for name in site.op.args["input"][:1] if site.parameter(name) is None):
        layer = Reshape(inputs=[layer], shape=layer.shape)
    layer.fix = site.fix
    if isinstance(layer, Conv):
        if layer.shifts[0] < 0 and site.op.type not in ("conv2d-fix", "depthwise-conv2d-fix"):
            # With nothing to round, shifting left afterwards is exact, saturation included.
            layer.fix += layer.shifts[0]
            require(
                layer.activation in (Activation.NONE, Activation.RELU),
                f"its shift_cut {layer.fix - site.fix} is below 0",
                KEEP,
            )
            return Reshape(inputs=[layer], shape=site.shape, fix=site.fix)
        if not layer.can_fuse(layer.activation, site.target):
            raise Unsupported(
                f"fingerprint {site.target.fingerprint:#x} lacks leaky ReLU on conv", "Use a DPU that has it."
            )
    return same_fix(Reshape.of(layer, site.shape), layer)
