"""The report's pictures, as inline SVG."""

from __future__ import annotations

from collections import Counter
from html import escape

from vitis_offload.bundle.reports import FlowBox, SubgraphFacts

_BOX_WIDTH, _BOX_HEIGHT, _GAP_X, _GAP_Y, _ROW_GAP = 92, 26, 22, 10, 22
_RANKS_IN_A_ROW = 9
_LABEL_LETTERS = 14
_LANE, _LANE_LABEL, _TIMELINE_WIDTH = 26, 50, 990


def graph(boxes: list[FlowBox]) -> str:
    """Left to right, wrapping like text. Each box has a label, a device, a path, and the positions of its inputs."""
    ranks: list[int] = []
    levels: list[int] = []
    heights: Counter[int] = Counter()
    for box in boxes:
        ranks.append(max((ranks[source] + 1 for source in box["inputs"]), default=0))
        levels.append(heights[ranks[-1]])
        heights[ranks[-1]] += 1
    tops = [_ROW_GAP / 2]
    for row in range(max(ranks, default=0) // _RANKS_IN_A_ROW + 1):
        tallest = max(heights[rank] for rank in range(row * _RANKS_IN_A_ROW, (row + 1) * _RANKS_IN_A_ROW))
        tops.append(tops[-1] + tallest * (_BOX_HEIGHT + _GAP_Y) + _ROW_GAP - _GAP_Y)
    width = _RANKS_IN_A_ROW * (_BOX_WIDTH + _GAP_X) + _GAP_X
    places = [
        (
            _GAP_X + rank % _RANKS_IN_A_ROW * (_BOX_WIDTH + _GAP_X),
            tops[rank // _RANKS_IN_A_ROW] + level * (_BOX_HEIGHT + _GAP_Y),
        )
        for rank, level in zip(ranks, levels)
    ]

    def edge(x1: float, y1: float, x2: float, y2: float) -> str:
        # One that passes other boxes goes over them.
        lift = _BOX_HEIGHT / 2 + 5 if x2 - x1 > _BOX_WIDTH else 0
        over = f"Q{x1 + 8},{y1 - lift} {x1 + _GAP_X},{y1 - lift} H{x2 - _GAP_X} Q{x2 - 8},{y1 - lift} {x2},{y2}"
        return f'<path d="M{x1},{y1} {over if lift else f"C{x1 + 12},{y1} {x2 - 12},{y2} {x2},{y2}"}"/>'

    edges, shapes = [], []
    for box, rank, (x, y) in zip(boxes, ranks, places):
        for source in box["inputs"]:
            start, end = (places[source][0] + _BOX_WIDTH, places[source][1] + _BOX_HEIGHT / 2), (x, y + _BOX_HEIGHT / 2)
            same_row = ranks[source] // _RANKS_IN_A_ROW == rank // _RANKS_IN_A_ROW
            edges += [edge(*start, *end)] if same_row else [edge(*start, width, start[1]), edge(0, end[1], *end)]
        label = box["label"] if len(box["label"]) <= _LABEL_LETTERS else box["label"][: _LABEL_LETTERS - 1] + "\u2026"
        shapes.append(
            f'<g class="{escape(box["device"])}"><title>{escape(box["label"])} {escape(box["path"])}</title>'
            f'<rect x="{x}" y="{y}" width="{_BOX_WIDTH}" height="{_BOX_HEIGHT}" rx="5"/>'
            f'<text x="{x + _BOX_WIDTH / 2}" y="{y + 17}">{escape(label)}</text></g>'
        )
    return (
        f'<svg class="graph" role="img" viewBox="0 0 {width} {tops[-1] - _ROW_GAP / 2}">{"".join(edges + shapes)}</svg>'
    )


def timeline(subgraphs: list[SubgraphFacts]) -> str:
    """How busy each engine is, with the subgraphs side by side in proportion to their cycles."""
    total = sum(subgraph["yardstick_cycles"] for subgraph in subgraphs)
    engines = list(subgraphs[0]["timeline"])
    parts, left = [], float(_LANE_LABEL)
    for subgraph in subgraphs:
        width = _TIMELINE_WIDTH * subgraph["yardstick_cycles"] / total
        for lane, engine in enumerate(engines, 1):
            shares, base = subgraph["timeline"][engine], lane * (_LANE + 4)
            stride = max(1, int(len(shares) / max(width / 2, 1)))  # about two pixels for each step
            means = [
                sum(shares[at : at + stride]) / len(shares[at : at + stride]) for at in range(0, len(shares), stride)
            ]
            steps = "".join(f"V{base - _LANE * mean / 100:.1f}h{width / len(means):.2f}" for mean in means)
            parts.append(
                f'<path class="{escape(engine)}" d="M{left:.1f},{base}{steps}V{base}z">'
                f"<title>{escape(subgraph['name'])}</title></path>"
            )
        left += width
    lanes = [
        f'<rect x="{_LANE_LABEL}" y="{lane * (_LANE + 4) - _LANE}" width="{_TIMELINE_WIDTH}" height="{_LANE}"/>'
        f'<text x="0" y="{lane * (_LANE + 4) - 8}">{escape(engine)}</text>'
        for lane, engine in enumerate(engines, 1)
    ]
    bottom = len(engines) * (_LANE + 4) + 16
    axis = (
        f'<text x="{_LANE_LABEL}" y="{bottom}">0</text><text class="end" x="{left:.0f}" y="{bottom}">{total:,} '
        "cycles</text>"
    )
    return (
        f'<svg class="timeline" role="img" viewBox="0 0 {_LANE_LABEL + _TIMELINE_WIDTH + 2} '
        f'{bottom + 4}">{"".join(lanes + parts)}{axis}</svg>'
    )
