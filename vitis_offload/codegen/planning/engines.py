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


def assignments(kernels: list[Kernel], target: Target) -> dict[frozenset[int], float]:
    """Sets worth trying of the depthwise kernels to put on the conv engine: enough to balance the engines, and all.

    Each comes with the conv engine's cycles, which no tiling can lower.
    """
    costs = [{engine: _cycles(kernel, engine, target) for engine in engines_for(kernel, target)} for kernel in kernels]
    free = [position for position, cost in enumerate(costs) if len(cost) > 1]
    conv = sum(cost.get(CONV, 0) for cost in costs)
    misc = sum(cost.get(MISC, 0) for cost in costs if len(cost) == 1)
    balanced, most = set(free), conv
    for position in sorted(free, key=lambda p: (round(costs[p][MISC] / costs[p][CONV], 1), -costs[p][CONV])):
        if misc + costs[position][MISC] < conv:
            conv, misc = conv - costs[position][CONV], misc + costs[position][MISC]
            balanced.remove(position)
    return {frozenset(balanced): conv / len(target.rulers), frozenset(free): most / len(target.rulers)}
