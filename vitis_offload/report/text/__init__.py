"""Reports and results as plain text, which reads the same on a board's serial console and through a pipe."""

from vitis_offload.report.text.measured import benched, checked, evaluated
from vitis_offload.report.text.phrases import (
    NOT_ON_HARDWARE,
    beyond_amd,
    blame,
    convolutions,
    counted,
    dpu_time,
    fidelity,
    frame_time,
    grouped_cpu_ops,
    layers,
    milliseconds,
    notices,
    rulers,
    suggestion,
    table,
)
from vitis_offload.report.text.short import next_steps, overview, sizes, summary
from vitis_offload.report.text.verbose import details

__all__ = [
    "NOT_ON_HARDWARE",
    "benched",
    "beyond_amd",
    "blame",
    "checked",
    "convolutions",
    "counted",
    "details",
    "dpu_time",
    "evaluated",
    "fidelity",
    "frame_time",
    "grouped_cpu_ops",
    "layers",
    "milliseconds",
    "next_steps",
    "notices",
    "overview",
    "rulers",
    "sizes",
    "suggestion",
    "summary",
    "table",
]
