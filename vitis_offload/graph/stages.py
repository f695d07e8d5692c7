"""Orders a graph's work into alternating CPU and DPU stages, which can never form a cycle."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from vitis_offload.graph.layer import ancestors

Item = TypeVar("Item")


def components(labels: Mapping[Item, object], neighbours: Callable[[Item], Iterable[Item]]) -> list[list[Item]]:
    """The items of `labels`, in sets that are joined by edges between items of equal label. Order is kept."""
    leader = {item: item for item in labels}

    def find(item: Item) -> Item:
        while leader[item] != item:
            leader[item] = leader[leader[item]]
            item = leader[item]
        return item

    for item, label in labels.items():
        for other in neighbours(item):
            if other in labels and labels[other] == label:
                leader[find(item)] = find(other)
    parts: dict[Item, list[Item]] = {}
    for item in labels:
        parts.setdefault(find(item), []).append(item)
    return list(parts.values())


def stages(
    outputs: Sequence[Item], sources: Callable[[Item], Sequence[Item]], on_dpu: Callable[[Item], bool]
) -> dict[Item, int]:
    """Even stages are the CPU's and odd ones the DPU's. As-soon-as-possible numbering gives the fewest there can be."""
    stage: dict[Item, int] = {}
    users: dict[Item, list[Item]] = {}
    for item in ancestors(outputs, sources):
        latest = max((stage[source] for source in sources(item)), default=0)
        stage[item], users[item] = latest + (latest % 2 != on_dpu(item)), []
        for source in sources(item):
            users[source].append(item)
    # DPU work that only later DPU work needs joins it, which saves passing tensors between the two.
    for part in reversed(components({item: at for item, at in stage.items() if at % 2}, sources)):
        members = set(part)
        later = [stage[user] for item in part for user in users[item] if user not in members]
        if later and min(later) % 2 and members.isdisjoint(outputs):
            stage.update(dict.fromkeys(part, min(later)))
    return stage
