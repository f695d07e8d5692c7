"""What fits a screen: is it good, how fast is it, and what to do about either."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from vitis_offload.bundle import reports
from vitis_offload.bundle.reports import Report
from vitis_offload.report.text.grading import grade
from vitis_offload.report.text.phrases import (
    blame,
    counted,
    dpu_time,
    fidelity,
    frame_time,
    grouped_cpu_ops,
    layers,
    milliseconds,
    notices,
    suggestion,
    table,
)

_COSTLY_SHARE, _WORTH_A_TIP = 0.02, 0.05  # of a frame's time
_MOST_OPERATORS, _MOST_NAMES = 4, 3
_LABEL_WIDTH = 10


def _listed(names: Sequence[str]) -> str:
    unlike = list(dict.fromkeys(names))
    more = len(unlike) - _MOST_NAMES
    return ", ".join(unlike[:_MOST_NAMES]) + f" and {more} more" * (more > 0)


def _task(report: Report) -> list[str]:
    return [": ".join(filter(None, (report["task"], report.get("task_evidence"))))] if "task" in report else []


def _accuracy(report: Report) -> list[str]:
    if report["kind"] == "xmodel":
        return []
    if not (found := grade(report)):
        return ["not known until it is calibrated"]
    lines = [f"{found.word}: in int8, {found.figure}"]
    if report.get("calibration", {}).get("judges_chose"):
        lines.append("This figure flatters: a fair one needs 24 calibration samples or more, and --effort full.")
    if found.word != "good":
        lines += ["Measure it with `offload eval` before you rely on it.", *blame(report).splitlines()]
    return lines


def _changes(report: Report) -> list[str]:
    return [
        f"--allow {entry['rewrite']} changed {counted(entry['count'], 'operator')}. In float, against the original: "
        + "; ".join(f"{output['name']}: {fidelity(output)}" for output in entry["outputs"])
        for entry in report.get("allowed", [])
    ]


def _speed(report: Report) -> list[str]:
    estimate = report["estimate"]
    if not estimate["dpu_ms"] and (report["subgraphs"] or "total_ms" not in estimate):  # there is no code yet
        return []
    time, covers, _ = frame_time(estimate) if "total_ms" in estimate else (dpu_time(estimate), "on the DPU", "")
    lines = [f"{time} {covers} (an estimate, not measured on a board)"]
    if stream := report.get("stream"):
        lines.append(f"about {stream['estimated_fps']:.0f} frames a second, bound by the {stream['bound_by']}")
        lines[-1] += ", without reading or writing video" * ("decoding_ms" in estimate)
    return lines


def _on_the_cpu(report: Report) -> list[str]:
    """Only the operators that cost something: their own time, or a split of the DPU's part."""
    groups = [[op for op in ops if not op.get("skipped_by_predict")] for _, ops in grouped_cpu_ops(report)]
    groups = list(filter(None, groups))
    shares = [sum(op.get("estimated_share", 0) for op in ops) for ops in groups]
    each_matters = len(report["subgraphs"]) != 1 or report["kind"] == "xmodel"
    costly = [(ops, share) for ops, share in zip(groups, shares) if each_matters or share >= _COSTLY_SHARE]
    if groups and not costly:
        names = [op["op"] for ops in groups for op in ops]
        return [f"{counted(len(names), 'operator')}, at little cost: {_listed(names)}"]
    # An operator that only follows its neighbours is never the one to mend.
    costly.sort(key=lambda group: "CPU operators next to it" in group[0][0].get("way_out", ""))
    lines = []
    for ops, share in costly[:_MOST_OPERATORS]:
        first, where = ops[0], _listed([op["path"] or "the top module" for op in ops])
        cost = f", {share:.0%} of the time" * (share >= _COSTLY_SHARE)
        lines.append(f"{first['op']}{f' x{len(ops)}' * (len(ops) > 1)} in {where}{cost}: {first['reason']}")
        lines += [f"  {first['way_out']}"] if first.get("way_out") else []
    others = sum(map(len, groups)) - sum(len(ops) for ops, _ in costly[:_MOST_OPERATORS])
    return lines + [f"and {counted(others, 'more operator')}, which --verbose lists"] * bool(others)


def _on_the_dpu(report: Report) -> list[str]:
    share = f", with {report['dpu_share']:.1%} of the multiplications" if "dpu_share" in report else ""
    lines = [counted(len(report["subgraphs"]), "subgraph") + share]
    if any(layer["kind"] in ("attention", "product") for layer in layers(report)):
        lines.append("Its attention uses the DPU as AMD's programs never do. --attention cpu avoids that.")
    for subgraph in report["subgraphs"] if report["kind"] == "xmodel" else []:
        lines.append(subgraph["name"])
        lines += [f"  input  {port['name']} {port['shape']}" for port in subgraph["inputs"]]
        lines += [f"  output {port['name']} {port['shape']}" for port in subgraph["outputs"]]
    return lines


def _faster(report: Report) -> list[str]:
    enough, lines = _WORTH_A_TIP * report["estimate"].get("total_ms", 0), []
    if (wide := report.get("wide_input")) and wide["estimated_ms_saved"] >= enough:
        saved = milliseconds(wide["estimated_ms_saved"])
        lines.append(f"For 16:9 frames, an input of {wide['rows']}x{wide['columns']} would save about {saved}.")
    helpful = [x for x in report.get("suggestions", []) if x["subgraphs_saved"] or x["estimated_ms_saved"] >= enough]
    return lines + [f"{suggestion(x)}. It changes the model's answers." for x in helpful[:_MOST_NAMES]]


def summary(report: Report) -> str:
    rows = {
        "Task": _task(report),
        "Accuracy": _accuracy(report) + _changes(report),
        "Speed": _speed(report),
        "CPU": _on_the_cpu(report),
        "DPU": _on_the_dpu(report),
        "Faster": _faster(report),
    }
    lines = [
        f"  {'' if at else label:<{_LABEL_WIDTH}}{line}" for label, row in rows.items() for at, line in enumerate(row)
    ]
    return "\n".join([f"{report['model']} for {report['target']}", *lines])


def next_steps(report: Report, subject: str) -> str:
    """`subject` is the model or the bundle, as the user named it."""
    if report["kind"] == "xmodel":
        return "To compile it for another DPU, use `offload compile`."
    if report["kind"] != "bundle" or report.get("timing_only"):
        return "For answers, build it with trained weights, and give --calib 32 or more photos."
    name = shlex.quote(subject)
    return f"To try it, and to measure its accuracy:\n  offload run {name} PHOTO\n  offload eval {name} --data FOLDER"


def overview(report: Report, subject: str) -> str:
    warnings = [f"warning: {notice}" for notice in notices(report)]
    return "\n".join([summary(report), *warnings, next_steps(report, subject), "--verbose gives the whole report."])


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
    method = "These are estimates, not measured on a board."
    return f"{model} on one core of each size, at 300 MHz\n{table(headings, cells, '  ')}\n{method}"
