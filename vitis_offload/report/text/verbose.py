"""All of a report, for --verbose. docs/internals/glossary.md has its words."""

from __future__ import annotations

from typing import Any

from vitis_offload.bundle.reports import Report
from vitis_offload.report.text.phrases import (
    LISTED,
    beyond_amd,
    convolutions,
    counted,
    dpu_time,
    fidelity,
    frame_time,
    grouped_cpu_ops,
    layers,
    milliseconds,
    notices,
    ranked,
    rulers,
    suggestion,
    tabled,
    what_to_try,
)
from vitis_offload.report.text.short import summary


def _spent(report: Report) -> list[str]:
    lines = []
    for spent in filter(None, (subgraph.get("spent") for subgraph in report["subgraphs"])):
        nouns = {"twins": "twin channel", "ramps": "more ramp", "pairs": "paired layer", "remainders": "remainder"}
        nouns |= {"pixels": "exact input"}
        added = {noun: sum(dict[str, Any](spent).get(remedy, {}).values()) for remedy, noun in nouns.items()}
        bought = " and ".join(counted(count, noun) for noun, count in added.items() if count)
        lines.append(f"  an estimated {spent['extra_time']:.1f}% more DPU time buys {bought} (see --extra-time)")
        if "before" in spent:
            before, after = (fidelity({**x, "agreement": None}) for x in (spent["before"], spent["after"]))
            lines.append(f"  before the refit, {after}; without twins and more ramps, {before}")
    return lines


def _time(report: Report) -> list[str]:
    estimate = report["estimate"]
    if not estimate["dpu_ms"]:
        return []
    if "total_ms" not in estimate:
        return [f"  {dpu_time(estimate)} on the DPU, on {rulers(estimate)}"]
    time, covers, parts = frame_time(estimate)
    lines = [f"  {time} {covers}: {parts}", f"  on {rulers(estimate)}, and for a Cortex-A53"]
    lines += ["  decoding and encoding video are left out"] * ("decoding_ms" in estimate)
    if stream := report.get("stream"):
        lines.append(f"  a stream uses {counted(stream['dpu_cores'], 'DPU core')}")
    if wide := report.get("wide_input"):
        saved = milliseconds(wide["estimated_ms_saved"])
        lines.append(f"  for 16:9 frames, an input of {wide['rows']}x{wide['columns']} would save about {saved}")
    return lines


def _accuracy(report: Report) -> list[str]:
    lines = [f"  {output['name']}: {fidelity(output)}" for output in report.get("accuracy", [])]
    for kind, outputs in report.get("unusual", {}).items():
        lines += [f"  {output['name']}, on {kind} views: {fidelity(output)}" for output in outputs]
    return lines


def _contents(report: Report) -> list[str]:
    kinds = [layer["kind"] for layer in layers(report)]
    nouns = {"attention": "attention block", "norm": "norm", "softmax": "softmax layer"}
    found = [convolutions(report)] if "dpu_share" in report else []
    found += [counted(kinds.count(kind), noun) for kind, noun in nouns.items() if kind in kinds]
    if ramped := [layer["ramps"] for layer in layers(report) if "ramps" in layer]:
        counts = " to ".join(map(str, sorted({min(ramped), max(ramped)})))
        found.append(f"{counted(len(ramped), 'activation')} as {counts} ramp{'s' * (max(ramped) > 1)} each")
    return [f"  {report['target_description']}", *[f"  {', '.join(found)}"] * bool(found)]


def _subgraphs(report: Report) -> list[str]:
    lines = []
    for subgraph in report["subgraphs"]:
        time = f": an estimated {milliseconds(subgraph['estimated_ms'])}" if "estimated_ms" in subgraph else ""
        if "yardstick_cycles" in subgraph:
            time += f", {subgraph['yardstick_cycles']:,} cycles, conv engine {subgraph['engine_use']['conv']:.0%} busy"
        time += f"; {milliseconds(subgraph['cautious_ms'])} on the cautious ruler" if "cautious_ms" in subgraph else ""
        lines.append(f"  {subgraph['name']}{time}{', tokens clean' if subgraph.get('token_problems') == [] else ''}")
        sides = {"input": subgraph["inputs"], "output": subgraph["outputs"]}
        for side, ports in sides.items() if report["kind"] == "xmodel" or len(report["subgraphs"]) <= LISTED else ():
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


def details(report: Report, every_layer: bool = False, warnings: bool = True) -> str:
    slow = [
        (x["path"] or x["name"], x["kind"], f"{x['cycles']:,}", f"{x['conv_use']:.0%}", x["bound"])
        for x in ranked(report, "cycles", every_layer)
    ]
    noisy = []
    for x in sorted(ranked(report, "error_share", every_layer), key=lambda layer: -layer["error_share"]):
        figures = (f"{x['error_share']:.1%}", f"{x['sqnr_db']:.1f}", f"{x['saturated']:.2%}")
        noisy.append((x["path"] or x["name"], x["kind"], *figures, what_to_try(x, report)))
    ramped = [
        (x["path"] or x["name"], x["ramps"], f"{x['ramp_error']:.3g}", f"{x['rounding_error']:.3g}")
        for x in ranked(report, "ramp_error", every_layer)
    ]
    beyond = [f"  {what}" for what in beyond_amd(report)]
    sections = {
        "Warnings": [f"  {notice}" for notice in notices(report) if warnings],
        "On the CPU (shares are rough estimates for a Cortex-A53)": _cpu_ops(report),
        "Int8 against float": _accuracy(report),
        "Time spent on accuracy": _spent(report),
        "Time, estimated and not measured": _time(report),
        "On the DPU": _contents(report) + _subgraphs(report),
        "Rewrites that would help, and change the function": [
            f"  {suggestion(s)}\n    {s['description']}" for s in report.get("suggestions", [])
        ],
        "Rewrites applied": [f"  {entry['count']:>4}  {entry['rewrite']}" for entry in report.get("rewrites", [])],
        "Layers by cycles on the yardstick": tabled(("layer", "kind", "cycles", "conv use", "bound by"), slow),
        "Layers by the error that they cause": tabled(("layer", "kind", "share", "own dB", "saturated", "try"), noisy),
        "Activations as ramps, by root-mean-square error": tabled(
            ("layer", "ramps", "error", "rounding alone"), ramped
        ),
        "Beyond what AMD's compiler has been seen to emit (`offload selftest` tries each on a board)": beyond,
    }
    return "\n\n".join([summary(report), *("\n".join([title, *lines]) for title, lines in sections.items() if lines)])
