"""The quantizer's passes, in the order in which they run. Each is a function of the job."""

from __future__ import annotations

from collections.abc import Callable

from vitis_offload.graph.layer import LayerGraph
from vitis_offload.quantize import buying
from vitis_offload.quantize.fitting.align import align
from vitis_offload.quantize.fitting.ranges import Ranges
from vitis_offload.quantize.fitting.refit import refit
from vitis_offload.quantize.fitting.rounding import round_graph
from vitis_offload.quantize.job import Job
from vitis_offload.quantize.measuring import sensitivity
from vitis_offload.quantize.scaling import ports
from vitis_offload.quantize.scaling.balance import with_balanced_attention
from vitis_offload.quantize.scaling.concats import loose_concats
from vitis_offload.quantize.scaling.equalize import equalize
from vitis_offload.quantize.scaling.scales import with_full_relu6, with_unit_gates, with_whole_biases

_ROOM_FOR_OTHER_ANSWERS = 1.5  # times the largest value seen
_QUICK_MULTIPLICATIONS = 10**10  # over all samples, of a refit that takes a few seconds


def map_inputs(job: Job) -> None:
    if job.aim.maps_inputs:
        job.graph = ports.with_inputs_in_own_units(job.graph, job.batch)
    if job.aim.fills_inputs:
        job.graph = ports.with_full_inputs(job.graph, job.batch)


def map_outputs(job: Job) -> None:
    if job.aim.maps_outputs:
        job.graph = ports.with_mapped_outputs(job.graph, job.batch, job.aim.logits or [])
    if job.aim.level_outputs:
        job.graph = ports.with_level_outputs(job.graph, job.batch)


def fill_clamps_and_gates(job: Job) -> None:
    job.graph = with_unit_gates(job.graph if job.aim.for_amd_compiler else with_full_relu6(job.graph))


def balance_attention(job: Job) -> None:
    if job.choosers:
        job.graph = with_balanced_attention(job.graph, job.batch)


def survey_channels(job: Job) -> None:
    if job.choosers:
        job.stats = sensitivity.measure(job.graph, job.surveyed)
        job.gains = sensitivity.own_gains(job.graph, job.stats)


def equalize_channels(job: Job) -> None:
    room = _ROOM_FOR_OTHER_ANSWERS * job.aim.one_sided
    job.plain = Ranges(job.graph, pairs=job.pairs, room=room)
    if job.choosers:
        job.loose = frozenset() if job.aim.for_amd_compiler else loose_concats(job.graph)
        graph, job.stats = equalize(job.graph, job.stats, job.loose)
        job.equalized = None if graph is job.graph else Ranges(graph, job.loose, job.pairs, room)


def price_crests(job: Job) -> None:
    if job.equalized:
        job.equalized.price_crests(job.stats)


def align_tensors(job: Job) -> None:
    if job.equalized:
        align(job.equalized, job.stats)


def make_biases_whole(job: Job) -> None:
    if job.equalized:
        job.equalized.graph = with_whole_biases(job.equalized.graph)


def round_to_nearest(job: Job) -> None:
    job.consider("ranges", round_graph(job.plainly_fixed), job.plainly_fixed)
    if job.fixed:
        job.consider("equalize", round_graph(job.fixed), job.fixed)


def _refitted(job: Job, fixed: LayerGraph) -> LayerGraph:
    return refit(fixed, job.batch, job.choosers, job.progress, job.original)


def refit_equalized(job: Job) -> None:
    if job.fixed:
        job.consider("equalize and refit", _refitted(job, job.fixed), job.fixed)


def refit_plain(job: Job) -> None:
    """Plain rounding is a noisy judge of equalizing. Where it said no, and refitting is quick, both are refitted."""
    if not job.choosers or not job.best:
        return
    kept = {step["step"] for step in job.best.steps if step["kept"]}
    is_slow = job.graph.multiplications * len(job.batch[0]) > _QUICK_MULTIPLICATIONS
    if "equalize and refit" not in kept or not ("equalize" in kept or is_slow):
        job.consider("refit", _refitted(job, job.plainly_fixed), job.plainly_fixed)


Pass = Callable[[Job], None]
# These keep the float function. Then every sample goes through the graph, for its ranges.
BEFORE_RANGES: list[Pass] = [
    map_inputs,
    map_outputs,
    fill_clamps_and_gates,
    balance_attention,
    survey_channels,
    buying.buy_exact_pixels,
    buying.buy_pairs,
    equalize_channels,
]
AFTER_RANGES: list[Pass] = [
    price_crests,
    align_tensors,
    make_biases_whole,
    buying.buy_remainders,
    buying.buy_twins_and_ramps,
    round_to_nearest,
    refit_equalized,
    refit_plain,
]
