"""Where a top-k picks a detector's queries, the steps that treat every row alike are done on those rows alone.

That saves their work, and leaves the anchors in float.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
from tvm import relax

from vitis_offload.graph.source import Node, SourceGraph, is_heavy, upstream_of
from vitis_offload.ops.curves.formula import OPERATORS
from vitis_offload.rewrite.unused import reshaped

_WORTH_A_TRIP = 5e8  # multiplications saved, since dense layers after the top-k may be a subgraph of their own


def _is_table(node: Node, rows: int) -> bool:
    return len(node.shape) > 1 and node.shape[-2] == rows == math.prod(node.shape[:-1])


def _best_rows(gather: Node) -> Node | None:
    """If it takes whole rows at the places that a top-k gave: those places."""
    (table, places), moves = gather.args, list[Node]()
    while places.move:
        moves, places = [places, *moves], places.args[0]
    if places.op != "item" or places.args[0].op != "topk" or len(table.shape) < 2:
        return None
    top, rows, count = places.args[0], table.shape[-2], math.prod(places.shape)
    fits = (
        top.args[0].shape[top.attrs["axis"]] == rows and gather.attrs["axis"] % len(table.shape) == len(table.shape) - 2
    )
    if not (fits and _is_table(table, rows) and gather.shape == (*table.shape[:-2], count, table.shape[-1])):
        return None
    numbers = np.arange(count).reshape(places.shape)
    for node in moves:
        assert node.move is not None
        numbers = node.move(numbers)
    return reshaped(places, (count,), gather.origin) if (numbers == np.arange(count)[:, None]).all() else None


def _keeps_rows_apart(node: Node, rows: int) -> bool:
    computed = [arg for arg in node.args if arg.value is None]
    if not all(_is_table(x, rows) for x in (node, *computed)):
        return False
    if node.op == "matmul":
        return computed == node.args[:1] and len(node.args[1].shape) == 2
    return node.op in OPERATORS or node.op in ("reshape", "strided_slice", "concat")


def _is_part_of_a_layer(node: Node, rows: int) -> bool:
    has_anchors = any(arg.value is not None and _is_table(arg, rows) for arg in node.args)
    return node.op in ("reshape", "add", "nn.relu") and not has_anchors


def _steps_to_delay(gather: Node, graph: SourceGraph) -> list[Node]:
    """In order. Nothing but the gather needs them."""
    nodes, users, (count, rows) = graph.nodes(), defaultdict(list), (x.shape[-2] for x in (gather, gather.args[0]))
    for node in nodes:
        for arg in node.args:
            users[arg].append(node)
    own = {gather}
    for node in reversed(nodes):
        if node.args and node not in graph.outputs and own.issuperset(users[node]) and _keeps_rows_apart(node, rows):
            own.add(node)
    steps = [node for node in nodes if node in own - {gather}]
    dense = list(filter(is_heavy, steps))
    if sum(math.prod(node.args[1].shape) for node in dense) * (rows - count) >= _WORTH_A_TRIP:
        return steps
    earlier, late = {*dense, *upstream_of(dense)}, list[Node]()
    for node in steps:
        if node not in earlier and (not _is_part_of_a_layer(node, rows) or any(arg in late for arg in node.args)):
            late.append(node)
    return late


def _takes_rows(node: Node, places: Node) -> bool:
    if node.op != "take" or node.attrs["axis"] != len(node.args[0].shape) - 2:
        return False
    return (node.args[1].op, node.args[1].args, node.args[1].shape) == ("reshape", places.args, places.shape)


def _on_rows(gather: Node, places: Node, steps: list[Node], made: dict[Node, Node]) -> Node:
    """`made` has the tables of which those rows are taken already."""
    rows = gather.args[0].shape[-2]

    def shape_of(node: Node) -> tuple[int, ...]:
        return (*node.shape[:-2], *places.shape, node.shape[-1])

    def taken(x: Node) -> Node:
        if x not in made:
            axis = len(x.shape) - 2
            made[x] = Node("take", [x, places], shape_of(x), x.dtype, {"axis": axis}, origin=gather.origin)
            made[x].build = lambda x, places: relax.op.take(x, places, axis)
        return made[x]

    def columns_of(node: Node) -> Node:
        assert node.move is not None
        source = node.args[0]
        columns = node.move(np.broadcast_to(np.arange(source.shape[-1]), source.shape)).reshape(rows, -1)[0].copy()
        picked = replace(node, op="take", args=[taken(source), Node.constant(columns)], shape=shape_of(node))
        picked.attrs, picked.move = {"axis": -1}, lambda x: x[..., columns]
        picked.build = lambda x, columns: relax.op.take(x, columns, len(source.shape) - 1)
        return picked

    for node in steps:
        if node.op == "reshape":
            made[node] = reshaped(taken(node.args[0]), shape_of(node), node.origin)
        elif node.move:
            made[node] = columns_of(node)
        else:
            is_shared = [x.value is not None and (is_heavy(node) or not _is_table(x, rows)) for x in node.args]
            args = [x if shared else taken(x) for x, shared in zip(node.args, is_shared)]
            made[node] = replace(node, args=args, shape=shape_of(node))
    return taken(gather.args[0])


def with_early_gathers(graph: SourceGraph) -> SourceGraph:
    """A gather that ends a model is left as it is, since a head reads the whole table before it."""
    while "gather_elements" in (node.op for node in graph.nodes()):
        nodes = graph.nodes()
        before_heavy = upstream_of(filter(is_heavy, nodes))
        gathers = [x for x in nodes if x.op == "gather_elements" and x in before_heavy and _best_rows(x)]
        if not gathers or not (places := _best_rows(gather := gathers[0])):
            break
        made = {x.args[0]: x for x in nodes if _takes_rows(x, places)}
        early = {gather: _on_rows(gather, places, _steps_to_delay(gather, graph), made)}
        graph = graph.rewritten(early.get, "only the rows that a top-k picks are worked on")
    return graph
