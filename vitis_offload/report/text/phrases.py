"""The figures and phrases that the summary, the details and the page share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from vitis_offload.bundle import reports
from vitis_offload.bundle.manifest import timing_only_notice
from vitis_offload.bundle.reports import Report

LISTED, _BLAMED = 8, 3
_SATURATES = 0.01
NOT_ON_HARDWARE = "The machine code is checked on a simulator. This compiler's output has not yet been run on a board."


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """Columns of numbers are set to the right."""
    cells = [list(headings), *([str(cell) for cell in row] for row in rows)]
    columns = list(zip(*cells))
    numeric = [
        all(cell.lstrip("-")[:1].isdigit() or cell in ("", "-") for cell in column[1:]) and index
        for index, column in enumerate(columns)
    ]
    widths = [max(map(len, column)) for column in columns]
    return "\n".join(
        (
            indent
            + "  ".join(cell.rjust(w) if right else cell.ljust(w) for cell, w, right in zip(row, widths, numeric))
        ).rstrip()
        for row in cells
    )


def tabled(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    return [table(headings, rows, "  ")] if rows else []


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def milliseconds(value: float) -> str:
    return f"{value:.{0 if value >= 1000 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f} ms"


def fidelity(output: reports.OutputError) -> str:
    """Agreement counts whole decisions, which a build's few samples tell little of, so the match goes first."""
    units = (("match", "% match of the answers"), ("sqnr_db", " dB SQNR"), ("agreement", "% agreement"))
    return ", ".join(f"{figure:.1f}{unit}" for key, unit in units if (figure := output.get(key)) is not None)


def notices(report: Report) -> list[str]:
    trial = timing_only_notice(report.get("timing_only", []))
    return [*[trial] * bool(trial), *report.get("accepted_losses", []), *report["warnings"]]


def layers(report: Report) -> list[reports.LayerFacts]:
    return [layer for subgraph in report["subgraphs"] for layer in subgraph.get("layers", [])]


def ranked(
    report: Report, key: Literal["cycles", "error_share", "ramp_error"], every: bool
) -> list[reports.LayerFacts]:
    found = [layer for layer in layers(report) if layer.get(key)]
    return found if every else sorted(found, key=lambda layer: -layer[key])[:LISTED]


def convolutions(report: Report) -> str:
    return counted(sum(subgraph["convolutions"] for subgraph in report["subgraphs"]), "convolution")


def beyond_amd(report: Report) -> dict[str, str]:
    """Each such feature, and the part of the self-test that tries it."""
    return {x["what"]: x["selftest"] for subgraph in report["subgraphs"] for x in subgraph.get("beyond_amd", [])}


def what_to_try(layer: reports.LayerFacts, report: Report) -> str:
    if report["calibration"].get("kept"):
        return "these are the model's own integers: build with --requantize and --calib"
    if layer["saturated"] > _SATURATES:
        return "it saturates: calibrate on data more like what it will see"
    if not report["calibration"]["fitted"]:
        return "build with --effort full, and --calib with 32 samples or more"
    if layer["kind"] == "input":
        return "its range is too wide for 8 bits: normalise it, or keep the layer after it on the CPU"
    return f"--keep-on-cpu {layer['path']}" if layer["path"] else "calibrate on more samples"


def blame(report: Report) -> str:
    """The layers that cause most of the error, and what to try."""
    worst = ranked(report, "error_share", every=False)[:_BLAMED]
    blamed = ", ".join(f"{x['path'] or x['name']} {x['error_share']:.0%}" for x in worst)
    return f"Most to blame: {blamed}\nTry: {what_to_try(worst[0], report)}" if worst else ""


def grouped_cpu_ops(report: Report) -> list[tuple[reports.CpuOp, list[reports.CpuOp]]]:
    """Operators of one kind and reason together, the costliest first."""
    groups: dict[tuple[str, str], list[reports.CpuOp]] = {}
    for op in report["cpu_ops"]:
        groups.setdefault((op["op"], op["reason"]), []).append(op)
    ranked = sorted(groups.values(), key=lambda ops: -sum(op.get("estimated_share", 0) for op in ops))
    return [(ops[0], ops) for ops in ranked]


def suggestion(entry: reports.Suggestion) -> str:
    flags = " ".join(f"--allow {name}" for name in entry["allow"])
    saved = entry["estimated_ms_saved"]
    return (
        f"{flags}: {counted(entry['subgraphs_saved'], 'subgraph')} fewer, "
        f"an estimated {milliseconds(abs(saved))} {'less' if saved >= 0 else 'more'}"
    )


def dpu_time(estimate: reports.Estimate, besides: float = 0) -> str:
    """On the slower of the two rulers."""
    return milliseconds(besides + max(estimate["dpu_ms"], estimate.get("cautious_dpu_ms", 0)))


def frame_time(estimate: reports.Estimate) -> tuple[str, str, str]:
    """The time, what it covers, and its parts."""
    others, calls = estimate["total_ms"] - estimate["dpu_ms"], estimate.get("calls_ms")
    parts = f"DPU {dpu_time(estimate)}, CPU {milliseconds(others - (calls or 0))}"
    if "preprocessing_ms" in estimate:
        parts += f" (resizing {milliseconds(estimate['preprocessing_ms'])})"
    covers = f"from a 1080p frame to {estimate.get('answer', 'boxes')}" if "decoding_ms" in estimate else "for a frame"
    return dpu_time(estimate, others), covers, parts + ("" if calls is None else f", calls {milliseconds(calls)}")


def rulers(estimate: reports.Estimate) -> str:
    method = estimate["dpu_method"]
    return f"the slower of {method} and the cautious ruler" if "cautious_dpu_ms" in estimate else method
