"""The Cortex-A53's estimated part of a partition."""

from __future__ import annotations

from vitis_offload.partitioning import cost
from vitis_offload.partitioning.cost import cpu_milliseconds, multiplications
from vitis_offload.partitioning.partitioner import Partition

__all__ = ["conversion_milliseconds", "cpu_milliseconds", "multiplications"]


def conversion_milliseconds(partition: Partition) -> float:
    """Converting at each subgraph's edge, and calling it."""
    ports = [layer for subgraph in partition.subgraphs for layer in subgraph.graph.inputs + subgraph.graph.outputs]
    return cost.conversion_milliseconds(ports) + cost.CALL_MS * len(partition.subgraphs)
