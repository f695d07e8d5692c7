"""Reports and results as plain text, which reads the same on a board's serial console and through a pipe."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from vitis_offload.runtime import reports
from vitis_offload.runtime.manifest import timing_only_notice
from vitis_offload.runtime.reports import Report

_LISTED = 8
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


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def milliseconds(value: float) -> str:
    return f"{value:.{0 if value >= 1000 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f} ms"


def fidelity(output: reports.OutputError) -> str:
    figures = [f"{output['sqnr_db']:.1f} dB SQNR"] if output["sqnr_db"] is not None else []
    return ", ".join(figures + ([f"{output['agreement']:.1f}% agreement"] if output["agreement"] is not None else []))


def notices(report: Report) -> list[str]:
    trial = timing_only_notice(report.get("timing_only", []))
    return [trial, *report["warnings"]] if trial else list(report["warnings"])


def layers(report: Report) -> list[reports.LayerFacts]:
    return [layer for subgraph in report["subgraphs"] for layer in subgraph.get("layers", [])]


def convolutions(report: Report) -> str:
    return counted(sum(subgraph["convolutions"] for subgraph in report["subgraphs"]), "convolution")


def beyond_amd(report: Report) -> dict[str, str]:
    """Each such feature, and the part of the self-test that tries it."""
    return {x["what"]: x["selftest"] for subgraph in report["subgraphs"] for x in subgraph.get("beyond_amd", [])}


def what_to_try(layer: reports.LayerFacts, report: Report) -> str:
    if layer["saturated"] > _SATURATES:
        return "it saturates: calibrate on data more like what it will see"
    if not report["calibration"]["fitted"]:
        return "build with --calib and --effort full"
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


def summary(report: Report) -> str:
    estimate, subgraphs = report["estimate"], report["subgraphs"]
    share = ""
    if "dpu_share" in report:
        share = f", {convolutions(report)}, {report['dpu_share']:.1%} of the multiplications"
    kinds = ", ".join(dict.fromkeys(op["op"] for op, _ in grouped_cpu_ops(report)))
    lines = [
        f"{report['model']} for {report['target_description']}",
        f"  DPU   {counted(len(subgraphs), 'subgraph')}{share}",
        f"  CPU   {counted(len(report['cpu_ops']), 'operator')}" + (f": {kinds}" if kinds else ""),
    ]
    if estimate["dpu_ms"]:
        lines.append(
            f"  Time  {milliseconds(estimate['dpu_ms'])} on the DPU, estimated on {estimate['dpu_method']}, "
            "not measured"
        )
    lines += [f"  Int8  {output['name']}: {fidelity(output)} against float" for output in report.get("accuracy", [])]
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
        lines.append(f"  {first['op']}{f' x{len(ops)}' if len(ops) > 1 else ''}{share}: {first['reason']}")
        lines.append(f"    in {', '.join(dict.fromkeys(op['path'] or 'the top module' for op in ops))}")
        lines += [f"    {first['way_out']}"] if "way_out" in first else []
    return lines


def _ranked(report: Report, key: Literal["cycles", "error_share"], every: bool) -> list[reports.LayerFacts]:
    found = [layer for layer in layers(report) if layer.get(key)]
    return found if every else sorted(found, key=lambda layer: -layer[key])[:_LISTED]


def _tabled(headings: Sequence[str], rows: list[Sequence[object]]) -> list[str]:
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
    beyond = [f"  {what}" for what in beyond_amd(report)]
    sections = {
        "Warnings": [f"  {notice}" for notice in notices(report)],
        "DPU subgraphs": _subgraphs(report),
        "On the CPU (shares are rough estimates for a Cortex-A53)": _cpu_ops(report),
        "Rewrites that would help, and change the function": [
            f"  {suggestion(s)}\n    {s['description']}" for s in report.get("suggestions", [])
        ],
        "Rewrites applied": [f"  {entry['count']:>4}  {entry['rewrite']}" for entry in report.get("rewrites", [])],
        "Layers by cycles on the yardstick": _tabled(("layer", "kind", "cycles", "conv use", "bound by"), list(slow)),
        "Layers by the error that they cause": _tabled(
            ("layer", "kind", "share", "own dB", "saturated", "try"), list(noisy)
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


def benched(result: reports.Benched, stand_in: str) -> str:
    measured, estimate = result["measured"], result["estimate"]
    names = {"dpu": "stand-in" if stand_in else "DPU", "cpu_operators": "CPU operators", "conversions": "conversions"}
    split = ", ".join(f"{names[key]} {milliseconds(value)}" for key, value in measured["split_ms"].items())
    lines = [
        f"Estimated  DPU {milliseconds(estimate['estimated_dpu_ms'])} on the cycle yardstick at "
        f"{estimate['clock_mhz']} MHz"
    ]
    if "latency_ms" not in measured:
        lines.append(f"Measured   CPU part on this host, not on a board: {_spread(measured['cpu_part_ms'])}")
        return "\n".join([*lines, f"           {split}"])
    lines += [f"Measured   latency {_spread(measured['latency_ms'])}", f"           {split}"]
    lines.append(
        f"           {measured['fps']:.1f} FPS with {counted(measured['threads'], 'thread')}, "
        f"over {measured['frames']} frames"
    )
    return "\n".join(lines + ["These times are the stand-in's, and say nothing about a DPU."] * bool(stand_in))


def evaluated(result: reports.Evaluated) -> str:
    columns = {name: x for name, x in (("float", result.get("float")), ("int8", result.get("int8"))) if x}
    names = {"top1": "top-1", "top5": "top-5", "miou": "mIoU", "pixel_accuracy": "pixel accuracy"}
    rows = [(names[key], *(f"{column[key]:.2f}" for column in columns.values())) for key in result.get("int8", {})]
    lines = [counted(result["samples"], "sample"), *_tabled(("", *columns), list(rows))]
    lines += [f"  PSNR {result['psnr_db']:.1f} dB against float"] if "psnr_db" in result else []
    return "\n".join(
        lines + [f"  {output['name']}: {fidelity(output)} against float" for output in result.get("outputs", [])]
    )
