"""The report as one HTML file that needs no network. Every name from the user's model passes through `escape`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from vitis_offload.bundle.reports import FlowBox, Report
from vitis_offload.report import drawing, text

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
_LAYER_FIGURES = {
    "cycles": "{:,}",
    "conv_use": "{:.0%}",
    "error_share": "{:.1%}",
    "sqnr_db": "{:.1f}",
    "saturated": "{:.2%}",
    "ramps": "{}",
    "ramp_error": "{:.3g}",
}


def _cell(value: Any) -> str:
    """A (number, text) pair sorts by its number."""
    if isinstance(value, tuple):
        return f'<td class="number" data-value="{float(value[0])}">{escape(value[1])}</td>'
    return f"<td>{escape(str(value))}</td>"


def _table(name: str, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    head = "".join(f"<th><button>{escape(heading)}</button></th>" for heading in headings)
    table = f'<table id="{name}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="scroll">{table}</div>' if body else ""


def _figure(entry: Mapping[str, Any], key: str, pattern: str) -> tuple[float, str]:
    return (entry[key], pattern.format(entry[key])) if key in entry else (-1, "")


def _verdict(report: Report) -> str:
    estimate, count = report["estimate"], len(report["subgraphs"])
    on_cpu = f"{text.counted(len(report['cpu_ops']), 'operator')} on the CPU"
    cards = [(str(count), "DPU subgraph" + "s" * (count != 1), on_cpu)]
    if "dpu_share" in report:
        cards.append((f"{report['dpu_share']:.1%}", "of the multiplications on the DPU", text.convolutions(report)))
    cards.append((text.dpu_time(estimate), "estimated DPU time", f"on {text.rulers(estimate)}, not measured"))
    if "total_ms" in estimate:
        time, covers, parts = text.frame_time(estimate)
        cards.insert(0, (time, f"estimated {covers}", parts))
    for output in report.get("accuracy", [])[:4]:
        figure, _, rest = text.fidelity(output).partition(", ")
        cards.append((figure, f"int8 against float: {output['name']}", rest))
    boxes = "".join(
        f"<div><b>{escape(big)}</b>{escape(what)}<small>{escape(small)}</small></div>" for big, what, small in cards
    )
    warnings = "".join(f'<p class="warning">{escape(notice)}</p>' for notice in text.notices(report))
    return f'<div class="cards">{boxes}</div>{warnings}'


def _graphs(report: Report) -> str:
    if "flow" not in report:
        return ""
    parts = [
        '<p class="legend"><i class="dpu">DPU</i> <i class="cpu">CPU</i> <i class="input">input or output</i></p>',
        drawing.graph(report["flow"]),
    ]
    inner = []
    for subgraph in report["subgraphs"]:
        position = {layer["name"]: index for index, layer in enumerate(subgraph["layers"])}
        boxes: list[FlowBox] = [
            {
                "label": x["kind"],
                "device": "input" if x["kind"] == "input" else "dpu",
                "path": x["path"],
                "inputs": [position[n] for n in x["inputs"]],
            }
            for x in subgraph["layers"]
        ]
        inner.append(f"<h3>{escape(subgraph['name'])}</h3>{drawing.graph(boxes)}")
    return "".join(parts) + (
        f"<details><summary>The layers inside the DPU subgraphs</summary>{''.join(inner)}</details>" if inner else ""
    )


def _cpu_ops(report: Report) -> str:
    ops = sorted(report["cpu_ops"], key=lambda op: -op.get("estimated_share", 0))
    rows = []
    for op in ops:
        share = _figure(op, "estimated_share", "{:.1%}")
        rows.append((op["op"], op["path"] or "(top module)", share, op["reason"], op.get("way_out", "")))
    none = "None. The CPU only converts the inputs and outputs."
    note = f"<p>{'Shares are rough estimates for a Cortex-A53.' if ops else none}</p>"
    tips = "".join(
        f"<li><code>{escape(text.suggestion(s))}</code> {escape(s['description'])}</li>"
        for s in report.get("suggestions", [])
    )
    table = _table("cpu-ops", ("operator", "module", "share", "reason", "way out"), rows)
    return note + table + (f"<h3>Rewrites that would help, and change the function</h3><ul>{tips}</ul>" if tips else "")


def _rewrites(report: Report) -> str:
    changed = {entry["rewrite"]: "; ".join(map(text.fidelity, entry["outputs"])) for entry in report.get("allowed", [])}
    rows = []
    for entry in report.get("rewrites", []):
        effect = changed.get(entry["rewrite"], "none" if entry["exact"] else "changes the function")
        rows.append((entry["rewrite"], _figure(entry, "count", "{}"), effect))
    return _table("rewrites", ("rewrite", "times", "effect in float"), rows)


def _layers(report: Report) -> str:
    rows = []
    for layer in text.layers(report):
        figures = [_figure(layer, key, pattern) for key, pattern in _LAYER_FIGURES.items()]
        shape = "\u00d7".join(map(str, layer["shape"]))
        rows.append((layer["path"] or layer["name"], layer["kind"], shape, *figures, layer.get("bound", "")))
    headings = ("layer", "kind", "output", "cycles", "conv use", "error share", "own dB", "saturated")
    table = _table("layers", (*headings, "ramps", "ramp error", "bound by"), rows)
    return table and f"<p>Click a heading to sort. Cycles are on the yardstick.</p>{table}"


def _timeline(report: Report) -> str:
    timed = [subgraph for subgraph in report["subgraphs"] if "timeline" in subgraph]
    return f"<p>How busy each engine is, on the yardstick.</p>{drawing.timeline(timed)}" if timed else ""


def _masks(report: Report) -> str:
    figures = [
        f'<figure><img alt="{escape(name)}" src="data:image/png;base64,{escape(data)}">'
        f"<figcaption>{escape(name)}</figcaption></figure>"
        for name, data in report.get("masks", {}).items()
    ]
    return f'<div class="masks">{"".join(figures)}</div>' if figures else ""


def _beyond(report: Report) -> str:
    found = text.beyond_amd(report)
    return _table("beyond", ("instruction feature", "tried on a board by this part of offload selftest"), found.items())


def render(report: Report) -> str:
    sections = {
        "Graph": _graphs(report),
        "Operators on the CPU": _cpu_ops(report),
        "Rewrites applied": _rewrites(report),
        "Layers": _layers(report),
        "Engines": _timeline(report),
        "Masks" if report.get("task") != "depth" else "Depth": _masks(report),
        "Beyond what AMD's compiler has been seen to emit": _beyond(report),
    }
    style, script = (Path(__file__).with_suffix(suffix).read_text(encoding="utf-8") for suffix in (".css", ".js"))
    body = "".join(
        f"<section><h2>{escape(title)}</h2>{content}</section>" for title, content in sections.items() if content
    )
    footer = f"<footer>{text.NOT_ON_HARDWARE}</footer>" if report["kind"] == "bundle" else ""
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" '
        f'content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>{escape(report["model"])}: '
        "offload report</title>"
        f"<style>{style}</style></head><body><h1>{escape(report['model'])}</h1><p>for "
        f"{escape(report['target_description'])}</p>"
        f"{_verdict(report)}{body}{footer}<script>{script}</script></body></html>"
    )
