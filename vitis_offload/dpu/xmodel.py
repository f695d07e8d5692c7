"""The DPU programs in a compiled xmodel, and the subgraph attributes that VART needs to run one."""

from __future__ import annotations

from vitis_offload.dpu import xir
from vitis_offload.dpu.program import Port, Program
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError, malformed


def _region(key: str) -> int:
    return int(key.removeprefix("REG_"))


def _port(name: str, tensor: xir.Tensor) -> Port:
    attrs = tensor.attrs
    strides = tuple(map(int, attrs["stride"])) if "stride" in attrs else None
    return Port(name, tensor.shape, int(attrs["fix_point"]), int(attrs["reg_id"]), int(attrs["ddr_addr"]), strides)


def read_program(graph: xir.Graph, subgraph: xir.Subgraph) -> Program:
    """Inputs are named by the tensor that an `upload` reads, and outputs by the one that a `download` writes."""
    with malformed(f"DPU subgraph {subgraph.name!r}"):
        attrs = subgraph.attrs
        target = Target(int(attrs["dpu_fingerprint"]))
        ops = [graph.ops[name] for name in subgraph.all_ops()]
        inputs = [_port(graph.ops[op.sources[0]].tensor.name, op.tensor) for op in ops if op.type == "upload"]
        outputs = [_port(op.tensor.name, graph.ops[op.sources[0]].tensor) for op in ops if op.type == "download"]
        sizes = {_region(key): int(size) for key, size in attrs["reg_id_to_size"].items()}
        constants = {_region(key): data for key, data in attrs.get("reg_id_to_parameter_value", {}).items()}
        if not all(isinstance(data, bytes) for data in (attrs["mc_code"], *constants.values())):
            raise TypeError("its code or constants are not bytes")
        return Program(subgraph.name, target, attrs["mc_code"], sizes, constants, inputs, outputs)


def read_programs(graph: xir.Graph) -> list[Program]:
    """Every DPU subgraph's program, each after those that it depends on."""
    position = {name: index for index, name in enumerate(graph.ops)}
    subgraphs = sorted(graph.dpu_subgraphs(), key=lambda s: max((position[name] for name in s.all_ops()), default=0))
    if not subgraphs:
        raise OffloadError("This xmodel has no DPU subgraph. If it is a quantized one, run `offload compile` on it.")
    return [read_program(graph, subgraph) for subgraph in subgraphs]


def subgraph_attributes(program: Program, operations: int) -> xir.Attributes:
    ports = {port.region for port in program.inputs + program.outputs}
    kinds = {
        f"REG_{region}": "CONST" if region in program.constants else "INTERFACE" if region in ports else "WORKSPACE"
        for region in program.region_sizes
    }
    return xir.Attributes(
        device="DPU",
        dpu_name=program.target.architecture,
        dpu_fingerprint=program.target.fingerprint,
        runner={"run": "libvart-dpu-runner.so", "sim": "libvart-sim-runner.so", "ref": "libvart-cpu-runner.so"},
        mc_code=program.code,
        reg_id_to_context_type={key: "CONST" if kind == "CONST" else "DATA" for key, kind in kinds.items()},
        reg_id_to_context_type_v2=kinds,
        reg_id_to_size={f"REG_{region}": size for region, size in program.region_sizes.items()},
        reg_id_to_parameter_value={f"REG_{region}": data for region, data in program.constants.items()},
        workload=operations,
    )
