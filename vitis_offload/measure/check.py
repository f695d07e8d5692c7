"""`offload check`: the golden inputs must give the golden outputs, byte for byte."""

from __future__ import annotations

import numpy as np

from vitis_offload.bundle.contents import thinned
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.bundle.reports import Checked
from vitis_offload.errors import DeviceError
from vitis_offload.fixedpoint import sqnr
from vitis_offload.runtime.devices import Device, ReplayDevice, call
from vitis_offload.runtime.session import Session

_CPU_DECIBELS = 60  # float libraries differ in their last bits from one CPU to another
_ADVICE = "Do not trust or time this bundle here. On a board, --retry looks for the cause, and for a way out."


def first_difference(device: Device, subgraph: SubgraphSpec, runs: int) -> str:
    """Several runs, because a race between the engines need not show every time. Empty if all is well."""
    inputs, expected = device.bundle.golden_ports(subgraph)
    handler = device.open(subgraph)
    for run in range(runs):
        if run and device.name == "dpu":  # so that bytes left over from the last run cannot pass for the answer
            call(handler, subgraph, [~x for x in inputs])
        for port, actual, wanted in zip(subgraph.outputs, call(handler, subgraph, inputs), expected):
            wrong = np.flatnonzero(actual.ravel() != wanted.ravel())
            if len(wrong):
                at = tuple(int(index) for index in np.unravel_index(wrong[0], port.shape))
                return (
                    f"tensor {port.name} differs in {len(wrong)} of {wanted.size} bytes on run {run + 1} of {runs}; "
                    f"the first is at {at}, {actual.flat[wrong[0]]} instead of {wanted.flat[wrong[0]]}"
                )
    return ""


def _check_cpu_part(device: Device) -> None:
    bundle, replay = device.bundle, ReplayDevice(device.bundle, record=True)
    manifest = bundle.manifest
    outputs = Session(bundle, replay).run_flat(bundle.golden("inputs", len(manifest.inputs)))
    for subgraph in manifest.subgraphs:
        for port, actual, wanted in zip(
            subgraph.inputs, replay.received[subgraph.name], bundle.golden_ports(subgraph)[0]
        ):
            if np.abs(actual.astype(int).ravel() - wanted.ravel()).max() > 1:
                raise DeviceError(f"Wrong answer from the CPU part: tensor {port.name} differs from its golden value.")
    for spec, actual, wanted in zip(manifest.outputs, outputs, bundle.golden("outputs", len(outputs))):
        actual = actual if actual.shape == wanted.shape else thinned(actual)
        finite = np.isfinite(wanted)
        close = (
            sqnr(wanted[finite], actual[finite]) > _CPU_DECIBELS
            if wanted.dtype.kind == "f"
            else (actual == wanted).mean() > 0.99
        )
        if not close:
            raise DeviceError(f"Wrong answer from the CPU part: output {spec.name} differs from its golden value.")


def check(device: Device, runs: int) -> Checked:
    subgraphs = device.bundle.manifest.subgraphs
    for subgraph in subgraphs:
        difference = first_difference(device, subgraph, runs)
        if difference:
            raise DeviceError(f"Wrong answer from {subgraph.name} on the {device.name}: {difference}.\n{_ADVICE}")
    _check_cpu_part(device)
    return {"passed": True, "runs": runs, "subgraphs": [subgraph.name for subgraph in subgraphs]}
