"""Whether a quantized model's answers can be used, before any code is generated for them."""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.bundle.reports import OutputError
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.calibrate.calibration import Calibration
from vitis_offload.pipeline.calibrate.samples import as_photos, every_sample
from vitis_offload.pipeline.calibrate.unusual import KINDS
from vitis_offload.pipeline.checks import accuracy
from vitis_offload.pipeline.checks.accuracy import Runs
from vitis_offload.pipeline.checks.one_sided import only_answer
from vitis_offload.pipeline.execution import Function

_LEAST_JUDGED_VIEWS, _TRIED_MARKS = 8, 32
_OTHER_MARKS = 1  # a seed, so that the marks which judge are not those that were fitted to


def columns_may_differ_in_kind(analysis: Analysis) -> bool:
    subgraphs = analysis.partition.subgraphs
    return not (subgraphs and accuracy.gives_pooled_features(subgraphs[-1].graph))


def is_one_sided(analysis: Analysis, manifest: Manifest, in_float: Function, first: Runs, first_outputs: Runs) -> bool:
    """Refuses data that gets only one answer, unless marks drawn on it get another. No mark stands in for an object."""
    if manifest.timing_only or not only_answer(manifest, first_outputs):
        return False
    is_detector, photos = manifest.task == "detect", as_photos(analysis, first)
    if photos and (answer := only_answer(manifest, map(in_float, every_sample(analysis, manifest.inputs)))):
        marked = map(in_float, photos.views("marked", _TRIED_MARKS))
        if is_detector or only_answer(manifest, chain(first_outputs, marked)):
            wanted = "the objects that it should find" if is_detector else "its other classes, such as faulty parts"
            analysis.refuse_or_accept(
                f"In the calibration photos the model {answer}, so nothing shows that int8 keeps any other answer.",
                f"Add some photos of {wanted}. If there are some already, check the preprocessing.",
            )
    return not is_detector


class Comparison(NamedTuple):
    outputs: list[OutputError]
    losses: list[str]  # why the answers cannot be used, if they cannot


def compared(analysis: Analysis, manifest: Manifest, expected: Runs, actual: Runs, refitted: bool) -> Comparison:
    outputs, by_column = accuracy.compare(manifest, expected, actual), columns_may_differ_in_kind(analysis)
    return Comparison(outputs, accuracy.losses(manifest, outputs, expected, actual, refitted, by_column))


def on_unusual_frames(
    analysis: Analysis, manifest: Manifest, calibration: Calibration, in_float: Function, in_int8: Function
) -> dict[str, Comparison]:
    """Each kind is judged alone, since the usual frames would hide its collapse."""
    photos, found = as_photos(analysis, calibration.judges), {}
    count = max(_LEAST_JUDGED_VIEWS, 2 * len(photos))  # a kind has two variants, and each photo gets both
    for kind in calibration.unusual if photos else []:
        views = list(photos.views(kind, count, _OTHER_MARKS))
        outputs, losses = compared(analysis, manifest, list(map(in_float, views)), list(map(in_int8, views)), True)
        where = KINDS[kind].frames.capitalize()
        found[kind] = Comparison(outputs, [f"{where}, {loss[0].lower()}{loss[1:]}" for loss in losses])
    return found
