"""Which purpose a build has."""

from __future__ import annotations

from vitis_offload.frontend.model import Model
from vitis_offload.pipeline.detectors import choice
from vitis_offload.pipeline.detectors.purpose import Detecting
from vitis_offload.pipeline.locating import Locating
from vitis_offload.pipeline.options import Options
from vitis_offload.pipeline.purpose import Purpose
from vitis_offload.pipeline.reading_text import ReadingText

_BY_TASK: dict[str, type[Purpose]] = {"points": Locating, "text": ReadingText}


def purpose_of(model: Model, options: Options) -> Purpose:
    if head := choice.chosen(model, options):
        return Detecting(model, options, head)
    return _BY_TASK.get(options.task or model.task, Purpose)(model, options, choice.suggestions(model))
