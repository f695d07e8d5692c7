"""What `check`, `bench` and `eval` print."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from vitis_offload.bundle import reports
from vitis_offload.report.text.phrases import (
    counted,
    dpu_time,
    fidelity,
    milliseconds,
    tabled,
)

_SCORES = {
    "top1": "top-1",
    "top5": "top-5",
    "nearest_neighbour": "nearest neighbour",
    "miou": "mIoU",
    "mask_map": "mask mAP",
    "mask_map50": "mask mAP50",
    "yolo_mask_map": "mask mAP, on yolo val's grid",
    "yolo_mask_map50": "mask mAP50, on yolo val's grid",
    "keypoint_map": "keypoint mAP",
    "keypoint_map50": "keypoint mAP50",
    "pixel_accuracy": "pixel accuracy",
    "map": "mAP50-95",
    "map50": "mAP50",
    "relative_error": "relative error, %",
    "delta1": "delta 1, %",
    "relative_error_to_float": "relative error against float, %",
    "delta1_to_float": "delta 1 against float, %",
    "pixels_to_float": "distance from float, in the input's pixels",
    "lines": "lines read exactly, %",
    "characters": "characters, %",
}


def checked(result: reports.Checked) -> str:
    subgraphs, runs = counted(len(result["subgraphs"]), "subgraph"), counted(result["runs"], "run")
    return f"Check passed: {subgraphs} gave the golden bytes in {runs}."


def _spread(times: dict[str, float]) -> str:
    return (
        f"{milliseconds(times['mean'])} (std {times['std']:.2f}, p50 {times['p50']:.2f}, p90 {times['p90']:.2f}, "
        f"p99 {times['p99']:.2f})"
    )


def _frame_to_answer(measured: Mapping[str, Any]) -> list[str]:
    lines = []
    for way in (key.removesuffix("_ms") for key in measured if key.startswith("frame_to_") and key.endswith("_ms")):
        stages, fps = measured[f"{way}_ms"], measured.get(f"{way}_fps")
        parts = ", ".join(f"{name} {milliseconds(value)}" for name, value in stages.items() if name != "total")
        what = f"from a 1080p {way.replace('_', ' ')}" + ("" if fps else ", without the DPU")
        lines.append(
            f"           {what}: {milliseconds(stages['total'])} ({parts})" + (f"; {fps:.1f} FPS" if fps else "")
        )
    return lines


def benched(result: reports.Benched, stand_in: str) -> str:
    measured, estimate = result["measured"], result["estimate"]
    names = {"dpu": "stand-in" if stand_in else "DPU", "cpu_operators": "CPU operators", "conversions": "conversions"}
    split = ", ".join(f"{names[key]} {milliseconds(value)}" for key, value in measured["split_ms"].items())
    times: reports.Estimate = {"dpu_ms": estimate["estimated_dpu_ms"], "cautious_dpu_ms": estimate["cautious_dpu_ms"]}
    lines = [f"Estimated  DPU {dpu_time(times)} at {estimate['clock_mhz']} MHz"]
    if "latency_ms" not in measured:
        lines.append(f"Measured   CPU part on this host, not on a board: {_spread(measured['cpu_part_ms'])}")
        return "\n".join([*lines, f"           {split}", *_frame_to_answer(measured)])
    lines += [f"Measured   latency {_spread(measured['latency_ms'])}", f"           {split}"]
    lines.append(
        f"           {measured['fps']:.1f} FPS with {counted(measured['threads'], 'thread')}, "
        f"over {measured['frames']} frames"
    )
    lines += _frame_to_answer(measured)
    return "\n".join(lines + ["These times are the stand-in's, and say nothing about a DPU."] * bool(stand_in))


def _by_class(classes: list[reports.ClassScores]) -> list[str]:
    rows: list[Sequence[object]] = []
    for entry in classes:
        columns = [figures for figures in (entry.get("float"), entry["int8"]) if figures]
        rows.append([entry["name"], entry["objects"], *(f"{x[key]:.1f}" for key in ("map", "map50") for x in columns)])
    sides = ("float", "int8") if classes and "float" in classes[0] else ("int8",)
    return tabled(("class", "objects", *(f"{name} {side}" for name in ("mAP", "mAP50") for side in sides)), rows)


def evaluated(result: reports.Evaluated) -> str:
    columns = {name: x for name, x in (("float", result.get("float")), ("int8", result.get("int8"))) if x}
    rows = [(_SCORES[key], *(f"{x[key]:.2f}" for x in columns.values())) for key in result.get("int8", {})]
    if losses := result.get("loss"):
        told = {key: f"{x['points']:.2f} ({x['low']:.2f} to {x['high']:.2f})" for key, x in losses.items()}
        rows = [(*row, told.get(key, "")) for row, key in zip(rows, result["int8"])]
    lines = [*_by_class(result.get("classes", [])), f"{counted(result['samples'], 'sample')} in {result['data']}"]
    lines += tabled(("", *columns, *["loss (95% interval)"] * bool(losses)), rows)
    lines += [f"  PSNR {result['psnr_db']:.1f} dB against float"] if "psnr_db" in result else []
    lines += [f"  {output['name']}: {fidelity(output)} against float" for output in result.get("outputs", [])]
    if "results_file" in result:
        file = result["results_file"]
        how = f" Scoring needs pycocotools, so on the host run: offload eval BUNDLE --data DATA --results {file}"
        lines.append(f"Wrote {file}.{'' if columns else how}")
    return "\n".join(lines)
