"""What the commands report, as types. `--json` prints these as they are, and the text and the page are made from them.

A key is missing where it is not known: a model has no cycles until it is built, and an xmodel has no layers.
"""

from __future__ import annotations

from typing import TypedDict

Figures = dict[str, float]


class OutputError(TypedDict):
    name: str
    sqnr_db: float | None
    agreement: float | None
    match: float | None  # in percent, of the task's own answer


class LayerFacts(TypedDict, total=False):
    name: str
    path: str
    kind: str
    shape: list[int]
    inputs: list[str]
    multiplications: int
    fix_point: int
    sqnr_db: float
    saturated: float
    error_share: float
    ramps: int
    ramp_error: float
    rounding_error: float
    cycles: int
    conv_use: float
    bound: str


class Step(TypedDict):
    step: str
    sqnr_db: float
    kept: bool


class Spent(TypedDict, total=False):
    extra_time: float  # in percent, as planned for a B4096
    twins: dict[str, int]  # the channels added, by layer
    ramps: dict[str, int]  # the ramps added
    pixels: dict[str, int]  # 1 for each input that holds a photo's own levels
    pairs: dict[str, int]  # 1 for each layer that is held as two
    remainders: dict[str, int]  # 1 for each sum whose rounding is kept
    before: OutputError  # without the twins and ramps, and with exact weights
    after: OutputError


class SubgraphFacts(TypedDict, total=False):
    name: str
    inputs: list[LayerFacts]
    outputs: list[LayerFacts]
    convolutions: int
    multiplications: int
    layers: list[LayerFacts]
    steps: list[Step]
    spent: Spent | None
    token_problems: list[str]
    instructions: int
    yardstick_cycles: int
    estimated_ms: float
    cautious_cycles: int
    cautious_ms: float
    memory_ms: float  # for which it holds the yardstick's memory channel
    ddr_bytes: int
    engine_use: dict[str, float]
    timeline: dict[str, list[int]]
    beyond_amd: list[dict[str, str]]
    layer_cycles: dict[str, LayerFacts]


class CpuOp(TypedDict, total=False):
    op: str
    path: str
    shape: list[int]
    reason: str
    way_out: str
    estimated_ms: float
    estimated_share: float
    skipped_by_predict: bool


class Estimate(TypedDict, total=False):
    dpu_ms: float
    cpu_ms: float
    conversions_ms: float
    total_ms: float
    calls_ms: float  # a part of conversions_ms
    preprocessing_ms: float  # this and the next are for a 1080p frame, and parts of cpu_ms
    decoding_ms: float
    cautious_dpu_ms: float
    slower_dpu_ms: float  # this and the next are what headlines give
    frame_ms: float  # total_ms, with the DPU on the slower ruler
    answer: str  # what a 1080p frame is taken to
    dpu_method: str


class Stream(TypedDict):
    estimated_fps: float
    bound_by: str
    dpu_cores: int


class WideInput(TypedDict):
    rows: int
    columns: int
    estimated_ms_saved: float


class Sized(TypedDict):
    size: str
    subgraphs: int
    estimate: Estimate
    stream: Stream
    luts: int
    dsps: int
    block_rams: list[int]  # with low and with high RAM usage


class Rewrite(TypedDict, total=False):
    rewrite: str
    count: int
    exact: bool
    outputs: list[OutputError]


class Suggestion(TypedDict):
    allow: list[str]
    description: str
    subgraphs: int
    subgraphs_saved: int
    estimated_ms_saved: float


class FlowBox(TypedDict):
    label: str
    device: str
    path: str
    inputs: list[int]  # positions in the list of boxes


class Report(TypedDict, total=False):
    kind: str
    model: str
    task: str
    task_evidence: str
    head: str | None
    target: str
    fingerprint: str
    target_description: str
    subgraphs: list[SubgraphFacts]
    cpu_ops: list[CpuOp]
    dpu_share: float
    estimate: Estimate
    stream: Stream
    wide_input: WideInput | None
    rewrites: list[Rewrite]
    flow: list[FlowBox]
    suggestions: list[Suggestion]
    warnings: list[str]
    coded_warnings: dict[str, str]  # some of them, by code
    compiler: str
    schedule: str
    timing_only: list[str]
    accepted_losses: list[str]
    import_error: float
    calibration: dict[str, int]
    accuracy: list[OutputError]
    unusual: dict[str, list[OutputError]]  # on views of the held-out photos: darker, brighter or marked
    allowed: list[Rewrite]
    masks: dict[str, str]


class Checked(TypedDict):
    passed: bool
    runs: int
    subgraphs: list[str]


class Measured(TypedDict, total=False):
    number: int
    repeat: int
    latency_ms: dict[str, float]
    cpu_part_ms: dict[str, float]
    split_ms: dict[str, float]
    frame_to_boxes_ms: Figures  # other tasks have these two keys with a word of their own for `boxes`
    frame_to_boxes_fps: float
    fps: float
    threads: int
    frames: int


class Benched(TypedDict):
    measured: Measured
    estimate: dict[str, float]


class ClassScores(TypedDict, total=False):
    index: int
    name: str
    objects: int
    int8: Figures
    float: Figures


class Loss(TypedDict):
    """Float's score less int8's, and its 95% interval."""

    points: float
    low: float
    high: float


class Evaluated(TypedDict, total=False):
    task: str
    samples: int
    data: str  # the folder or the file that they are in
    outputs: list[OutputError]
    agreement: float | None
    psnr_db: float
    classes: list[ClassScores]
    results_file: str
    loss: dict[str, Loss]
    int8: Figures
    float: Figures


def set_warning(report: Report, code: str, text: str) -> None:
    """For a warning that a later step may reword or, with no text, take back."""
    coded = report.setdefault("coded_warnings", {})
    earlier = coded.pop(code, None)
    report["warnings"] = [warning for warning in report["warnings"] if warning != earlier]
    if text:
        report["warnings"].append(coded.setdefault(code, text))
