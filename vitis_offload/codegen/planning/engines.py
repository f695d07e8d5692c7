"""Which engine runs each kernel. Only a depthwise convolution has a choice: the ALU, or the conv engine's diagonal."""

from __future__ import annotations

from vitis_offload.codegen.limits import Unfit
from vitis_offload.codegen.reshaping.forms import filters_of
from vitis_offload.dpu.isa import CONV, MISC, SAVE, Activation
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Copy, Kernel, Window


def engines_for(kernel: Kernel, target: Target) -> list[int]:
    """Those that can run it, the plainest first."""
    filters = filters_of(kernel)
    if not isinstance(kernel, Window) or filters is None:
        return [SAVE if isinstance(kernel, Copy) else MISC]
    leaky = filters.activation == Activation.LEAKY
    small = max(kernel.size) <= target.max_conv_kernel and max(kernel.stride) <= target.max_conv_stride
    on_conv = small and (target.conv_leaky or not leaky)
    on_alu = filters.is_depthwise and (target.alu_leaky or not leaky)
    if not on_conv and not on_alu:
        raise Unfit("no engine has its leaky ReLU" if small else "its kernel or stride is too large for a CONV")
    return [MISC] * on_alu + [CONV] * on_conv


def _cycles(kernel: Kernel, engine: int, target: Target) -> float:
    """Summed over the rulers, if its rows are not cut into strips."""
    (height, width, channels), filters = kernel.output.shape, filters_of(kernel)
    lines = target.lines(channels)
    if isinstance(kernel, Window):
        work, inits = width * lines * kernel.size[0] * kernel.size[1], 1
    else:
        work, inits = width * lines * len(kernel.inputs), len(kernel.inputs)
    if engine == CONV and filters:
        work *= target.lines(filters.shape[3])
        passes = -(-height // target.rows)
        return sum(passes * (work + lines * ruler.conv_issue_cycles + ruler.issue_cycles) for ruler in target.rulers)
    return -(-height // target.alu_rows) * sum(
        work * (ruler.alu_factor if isinstance(kernel, Window) else 1)
        + ruler.misc_issue_cycles
        + inits * ruler.issue_cycles
        for ruler in target.rulers
    )


def _balanced(costs: list[dict[int, float]], movable: list[int]) -> frozenset[int]:
    """Those of the movable kernels that leave the conv engine with about as much work as the misc engine."""
    on_conv = [MISC not in cost or position in movable for position, cost in enumerate(costs)]
    conv = sum(cost.get(CONV, 0) for cost, is_on_conv in zip(costs, on_conv) if is_on_conv)
    misc = sum(cost[MISC] for cost, is_on_conv in zip(costs, on_conv) if not is_on_conv)
    kept = set(movable)
    for position in sorted(movable, key=lambda p: (round(costs[p][MISC] / costs[p][CONV], 1), -costs[p][CONV])):
        if misc + costs[position][MISC] < conv:
            conv, misc = conv - costs[position][CONV], misc + costs[position][MISC]
            kept.remove(position)
    return frozenset(kept)


def assignments(kernels: list[Kernel], target: Target) -> dict[frozenset[int], float]:
    """Sets worth trying of the depthwise kernels to put on the conv engine.

    The first balances the engines without having both read one map. The second does so with that, or else is all.
    Each comes with the conv engine's cycles, which no tiling can lower.
    """
    costs = [{engine: _cycles(kernel, engine, target) for engine in engines_for(kernel, target)} for kernel in kernels]
    free = [position for position, cost in enumerate(costs) if len(cost) > 1]
    read_by_misc = [view for kernel, cost in zip(kernels, costs) if CONV not in cost for view in kernel.inputs]
    apart = [p for p in free if not any(kernels[p].inputs[0].may_overlap(view) for view in read_by_misc)]
    choices = [_balanced(costs, apart), frozenset(free) if apart == free else _balanced(costs, free)]
    return {
        choice: sum(cost.get(CONV, 0) for p, cost in enumerate(costs) if p in choice or p not in free)
        / len(target.rulers)
        for choice in choices
    }
