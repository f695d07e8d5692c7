"""The public functions. Their imports are inside them, so that the package loads at once, and on a board."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from vitis_offload.api_checks import checked

if TYPE_CHECKING:
    from vitis_offload.bundle.reports import Report
    from vitis_offload.runtime.session import Session

DEFAULT_TARGET = "DPUCZDX8G-zcu104"


class BuildResult(NamedTuple):
    """`report` is what `offload inspect --json` prints. It can stand for its path, as in `load(build(...))`."""

    path: Path
    report: Report

    def __fspath__(self) -> str:
        return str(self.path)


def build(
    model: Any,
    example_inputs: Any = None,
    target: str | int | os.PathLike[str] = DEFAULT_TARGET,
    *,
    output: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    calib: Any = None,
    allow: Sequence[str] = (),
    keep_on_cpu: Sequence[str] = (),
    attention: str = "auto",
    effort: str = "full",
    extra_time: float | None = None,
    schedule: str = "fast",
    compiler: str = "native",
    compiler_command: str | None = None,
    preprocessing: str | Mapping[str, Any] | None = None,
    task: str | None = None,
    head: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    scaled_ports: bool = False,
    requantize: bool = False,
    cache: bool = True,
    accept_loss: bool = False,
    trust_code: bool = False,
    transform_input: bool | None = None,
    anchors: Any = None,
) -> BuildResult:
    """Build a bundle, as `offload build` does.

    `model` is a torch.nn.Module, or anything that the command takes. `example_inputs` are tensors, arrays or shapes.
    `calib` is a path, or an array or tensor of samples (a tuple of them for several inputs). `preprocessing` is a
    name that --preprocess takes, or sets preprocess, mean, std, crop, letterbox, interpolation and bgr.
    `task` overrules what the model is taken to be for, `head` names
    a detector's family, and `labels` is a file of class names. `trust_code` lets a model's file run code as it loads.
    `extra_time` limits the DPU time that is spent on accuracy, in percent. `anchors` are a cut YOLOv5's: numbers, or a
    file.
    """
    from vitis_offload.dpu.boards import resolve_target
    from vitis_offload.frontend.sources import other_frameworks
    from vitis_offload.media.declaring import as_steps
    from vitis_offload.pipeline.options import Options, calibration_file, default_output
    from vitis_offload.pipeline.writing.folder import check_output

    with checked(locals()), calibration_file(calib) as data:
        other_frameworks.refuse(model)
        path = default_output(model) if output is None else Path(output)
        check_output(path)
        options = Options(
            resolve_target(target),
            weights,
            data,
            allow,
            keep_on_cpu,
            effort,
            schedule,
            compiler,
            compiler_command,
            as_steps(preprocessing),
            task,
            head,
            labels,
            scaled_ports,
            requantize=requantize,
            cache=cache,
            attention=attention,
            accept_loss=accept_loss,
            trust_code=trust_code,
            transform_input=transform_input,
            extra_time=None if extra_time is None else float(extra_time),
            anchors=anchors,
        )
        from vitis_offload.pipeline.build import build_bundle
        from vitis_offload.progress import Progress

        return BuildResult(path, build_bundle(model, example_inputs, options, path, Progress()))


def partition(
    model: Any,
    example_inputs: Any = None,
    target: str | int | os.PathLike[str] = DEFAULT_TARGET,
    *,
    weights: str | os.PathLike[str] | None = None,
    allow: Sequence[str] = (),
    keep_on_cpu: Sequence[str] = (),
    attention: str = "auto",
    trust_code: bool = False,
) -> Any:
    """The model as a tvm.IRModule, in float: mod["main"], and mod["vitis_ai_N"] for each DPU subgraph."""
    from vitis_offload.dpu.boards import resolve_target
    from vitis_offload.pipeline.analysis import Analysis
    from vitis_offload.pipeline.options import Options
    from vitis_offload.progress import Progress

    with checked(locals()):
        options = Options(
            resolve_target(target),
            weights,
            allow=allow,
            keep_on_cpu=keep_on_cpu,
            attention=attention,
            trust_code=trust_code,
        )
        return Analysis(model, example_inputs, options, Progress()).module()


def load(bundle: str | os.PathLike[str], device: str = "auto") -> Session:
    """A callable from NumPy arrays to the model's outputs. Its `predict` method goes from an image to the result.

    `device` is "dpu", "simulator" or "reference"; "auto" is the DPU on a board, and the reference on a host.
    """
    import warnings

    from vitis_offload.bundle.contents import Bundle
    from vitis_offload.device_choice import open_device
    from vitis_offload.runtime.session import Session

    with checked(locals()):
        opened = Bundle(bundle)
        session = Session(opened, open_device(opened, device))
    for notice in filter(None, (opened.notice, session.device.notice)):
        warnings.warn(notice, stacklevel=2)
    return session
