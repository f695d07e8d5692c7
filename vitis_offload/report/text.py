"""Reports and results as plain text, which reads the same on a board's serial console and through a pipe."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from vitis_offload.bundle import reports
from vitis_offload.bundle.manifest import timing_only_notice
from vitis_offload.bundle.reports import Report

_LISTED = 8
_SATURATES = 0.01
_LOW_MATCH, _BLAMED = 88.0, 3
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


def _time(report: Report) -> list[str]:
    estimate = report["estimate"]
    if not estimate["dpu_ms"] and (report["subgraphs"] or "total_ms" not in estimate):  # there is no code yet
        return []
    if "total_ms" not in estimate:
        return [f"  Time  {dpu_time(estimate)} on the DPU, estimated on {rulers(estimate)}, not measured"]
    time, covers, parts = frame_time(estimate)
    method = f"estimated, not measured: on {rulers(estimate)}, and for a Cortex-A53"
    lines = [f"  Time  {time} {covers}: {parts}", f"        {method}"]
    lines += ["        decoding and encoding video are left out"] * ("decoding_ms" in estimate)
    if stream := report.get("stream"):
        rate, cores = f"{stream['estimated_fps']:.0f} frames a second", counted(stream["dpu_cores"], "DPU core")
        lines.append(f"        a stream: an estimated {rate} with {cores}, bound by the {stream['bound_by']}")
    if wide := report.get("wide_input"):
        saved = milliseconds(wide["estimated_ms_saved"])
        lines.append(f"        for 16:9 frames, an input of {wide['rows']}x{wide['columns']} would save about {saved}")
    return lines


def sizes(model: str, rows: Sequence[reports.Sized]) -> str:
    headings = ("DPU", "subgraphs", "DPU time", "frame", "frames a second", "bound by", "LUT", "DSP", "block RAM")
    cells = [
        (
            x["size"],
            x["subgraphs"],
            dpu_time(x["estimate"]),
            frame_time(x["estimate"])[0],
            f"{x['stream']['estimated_fps']:.0f}",
            x["stream"]["bound_by"],
            f"{x['luts']:,}",
            x["dsps"],
            " to ".join(map(str, x["block_rams"])),
        )
        for x in rows
    ]
    method = f"Estimated, not measured: on {rulers(rows[0]['estimate'])}, and for a Cortex-A53."
    return f"{model} on one core of each size, at 300 MHz\n{table(headings, cells, '  ')}\n{method}"


def blame(report: Report) -> str:
    """The layers that cause most of the error, and what to try."""
    worst = _ranked(report, "error_share", every=False)[:_BLAMED]
    blamed = ", ".join(f"{x['path'] or x['name']} {x['error_share']:.0%}" for x in worst)
    return f"Most to blame: {blamed}\nTry: {what_to_try(worst[0], report)}" if worst else ""


def _blocks(report: Report) -> list[str]:
    kinds = [layer["kind"] for layer in layers(report)]
    nouns = {"attention": "attention block", "norm": "norm", "softmax": "softmax layer"}
    found = ", ".join(counted(kinds.count(kind), noun) for kind, noun in nouns.items() if kind in kinds)
    lines = [f"        {found}"] * bool(found)
    if "attention" in kinds or "product" in kinds:
        lines.append("        tensors as weights, which AMD's programs never have; --attention cpu avoids them")
    return lines


def _spent(report: Report) -> list[str]:
    lines = []
    for spent in filter(None, (subgraph.get("spent") for subgraph in report["subgraphs"])):
        nouns = {"twins": "twin channel", "ramps": "more ramp", "pairs": "paired layer", "remainders": "remainder"}
        added = {noun: sum(dict[str, Any](spent).get(remedy, {}).values()) for remedy, noun in nouns.items()}
        bought = " and ".join(counted(count, noun) for noun, count in added.items() if count)
        lines.append(f"        an estimated {spent['extra_time']:.1f}% more DPU time buys {bought} (see --extra-time)")
        if "before" in spent:
            before, after = (fidelity({**x, "agreement": None}) for x in (spent["before"], spent["after"]))
            lines.append(f"        before the refit, {after}; without twins and more ramps, {before}")
    return lines


def _low_accuracy(report: Report) -> list[str]:
    """Of a build that passed narrowly, or by --accept-loss. Made-up weights or data would prove nothing."""
    matches = [match for output in report.get("accuracy", []) if (match := output.get("match")) is not None]
    is_low = report.get("accepted_losses") or min(matches, default=100) < _LOW_MATCH
    if report.get("timing_only") or not is_low:
        return []
    lines = ["That is low: measure it with `offload eval` before you rely on it.", *blame(report).splitlines()]
    return [f"        {line}" for line in lines]


def summary(report: Report) -> str:
    subgraphs, share = report["subgraphs"], ""
    if "dpu_share" in report:
        share = f", {convolutions(report)}, {report['dpu_share']:.1%} of the multiplications"
    kinds = ", ".join(dict.fromkeys(op["op"] for op, _ in grouped_cpu_ops(report)))
    lines = [
        f"{report['model']} for {report['target_description']}",
        *_time(report),
        f"  DPU   {counted(len(subgraphs), 'subgraph')}{share}",
        f"  CPU   {counted(len(report['cpu_ops']), 'operator')}" + (f": {kinds}" if kinds else ""),
    ]
    if ramped := [layer["ramps"] for layer in layers(report) if "ramps" in layer]:
        counts = " to ".join(map(str, sorted({min(ramped), max(ramped)})))
        lines.insert(-1, f"        {counted(len(ramped), 'activation')} as {counts} ramp{'s' * (max(ramped) > 1)} each")
    lines[-1:-1] = _blocks(report)
    lines += [f"  Task  {report['task']}: {report['task_evidence']}"] if "task_evidence" in report else []
    lines += [f"  Int8  {output['name']}: {fidelity(output)} against float" for output in report.get("accuracy", [])]
    lines += _spent(report) + _low_accuracy(report)
    for entry in report.get("allowed", []):
        changes = "; ".join(f"{output['name']}: {fidelity(output)}" for output in entry["outputs"])
        lines.append(
            f"  --allow {entry['rewrite']} changed {counted(entry['count'], 'operator')}. In float, "
            f"against the original: {changes}"
        )
    return "\n".join(lines)


def _subgraphs(report: Report) -> list[str]:
    lines = []
    for subgraph in report["subgraphs"]:
        time = f": an estimated {milliseconds(subgraph['estimated_ms'])}" if "estimated_ms" in subgraph else ""
        if "yardstick_cycles" in subgraph:
            time += f", {subgraph['yardstick_cycles']:,} cycles, conv engine {subgraph['engine_use']['conv']:.0%} busy"
        time += f"; {milliseconds(subgraph['cautious_ms'])} on the cautious ruler" if "cautious_ms" in subgraph else ""
        lines.append(f"  {subgraph['name']}{time}{', tokens clean' if subgraph.get('token_problems') == [] else ''}")
        sides = {"input": subgraph["inputs"], "output": subgraph["outputs"]}
        for side, ports in sides.items() if report["kind"] == "xmodel" or len(report["subgraphs"]) <= _LISTED else ():
            lines += [
                f"    {side:<6} {p['name']} {p['shape']}"
                + (f", fix point {p['fix_point']}" if "fix_point" in p else "")
                for p in ports
            ]
    return lines


def _cpu_ops(report: Report) -> list[str]:
    lines = []
    for first, ops in grouped_cpu_ops(report):
        share = (
            f", about {sum(op['estimated_share'] for op in ops):.1%} of the time" if "estimated_share" in first else ""
        )
        share = ", which `predict` does without" if all(op.get("skipped_by_predict") for op in ops) else share
        lines.append(f"  {first['op']}{f' x{len(ops)}' if len(ops) > 1 else ''}{share}: {first['reason']}")
        lines.append(f"    in {', '.join(dict.fromkeys(op['path'] or 'the top module' for op in ops))}")
        lines += [f"    {first['way_out']}"] if "way_out" in first else []
    return lines


def _ranked(
    report: Report, key: Literal["cycles", "error_share", "ramp_error"], every: bool
) -> list[reports.LayerFacts]:
    found = [layer for layer in layers(report) if layer.get(key)]
    return found if every else sorted(found, key=lambda layer: -layer[key])[:_LISTED]


def _tabled(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    return [table(headings, rows, "  ")] if rows else []


def details(report: Report, every_layer: bool = False) -> str:
    slow = [
        (x["path"] or x["name"], x["kind"], f"{x['cycles']:,}", f"{x['conv_use']:.0%}", x["bound"])
        for x in _ranked(report, "cycles", every_layer)
    ]
    noisy = []
    for x in sorted(_ranked(report, "error_share", every_layer), key=lambda layer: -layer["error_share"]):
        figures = (f"{x['error_share']:.1%}", f"{x['sqnr_db']:.1f}", f"{x['saturated']:.2%}")
        noisy.append((x["path"] or x["name"], x["kind"], *figures, what_to_try(x, report)))
    ramped = [
        (x["path"] or x["name"], x["ramps"], f"{x['ramp_error']:.3g}", f"{x['rounding_error']:.3g}")
        for x in _ranked(report, "ramp_error", every_layer)
    ]
    beyond = [f"  {what}" for what in beyond_amd(report)]
    sections = {
        "Warnings": [f"  {notice}" for notice in notices(report)],
        "DPU subgraphs": _subgraphs(report),
        "On the CPU (shares are rough estimates for a Cortex-A53)": _cpu_ops(report),
        "Rewrites that would help, and change the function": [
            f"  {suggestion(s)}\n    {s['description']}" for s in report.get("suggestions", [])
        ],
        "Rewrites applied": [f"  {entry['count']:>4}  {entry['rewrite']}" for entry in report.get("rewrites", [])],
        "Layers by cycles on the yardstick": _tabled(("layer", "kind", "cycles", "conv use", "bound by"), slow),
        "Layers by the error that they cause": _tabled(("layer", "kind", "share", "own dB", "saturated", "try"), noisy),
        "Activations as ramps, by root-mean-square error": _tabled(
            ("layer", "ramps", "error", "rounding alone"), ramped
        ),
        "Beyond what AMD's compiler has been seen to emit (`offload selftest` tries each on a board)": beyond,
    }
    return "\n\n".join([summary(report), *("\n".join([title, *lines]) for title, lines in sections.items() if lines)])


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
    times["dpu_method"] = "the cycle yardstick"
    lines = [f"Estimated  DPU {dpu_time(times)} on {rulers(times)} at {estimate['clock_mhz']} MHz"]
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
    return _tabled(("class", "objects", *(f"{name} {side}" for name in ("mAP", "mAP50") for side in sides)), rows)


def evaluated(result: reports.Evaluated) -> str:
    columns = {name: x for name, x in (("float", result.get("float")), ("int8", result.get("int8"))) if x}
    rows = [(_SCORES[key], *(f"{x[key]:.2f}" for x in columns.values())) for key in result.get("int8", {})]
    if losses := result.get("loss"):
        told = {key: f"{x['points']:.2f} ({x['low']:.2f} to {x['high']:.2f})" for key, x in losses.items()}
        rows = [(*row, told.get(key, "")) for row, key in zip(rows, result["int8"])]
    lines = [*_by_class(result.get("classes", [])), f"{counted(result['samples'], 'sample')} in {result['data']}"]
    lines += _tabled(("", *columns, *["loss (95% interval)"] * bool(losses)), rows)
    lines += [f"  PSNR {result['psnr_db']:.1f} dB against float"] if "psnr_db" in result else []
    lines += [f"  {output['name']}: {fidelity(output)} against float" for output in result.get("outputs", [])]
    if "results_file" in result:
        file = result["results_file"]
        how = f" Scoring needs pycocotools, so on the host run: offload eval BUNDLE --data DATA --results {file}"
        lines.append(f"Wrote {file}.{'' if columns else how}")
    return "\n".join(lines)
