"""Runs the node tests that come with the onnx package through the import, the partitioning and the CPU compiler.

    python scripts/onnx_nodes.py [--all] [PATTERN]

A test counts if it is one node, ONNX Runtime loads it and gets its expected outputs, and the operator is in VISION;
--all takes every operator. Inputs after the first become constants where exporters store them so (weights, axes,
sizes). The build's own check is not asked: outputs are compared with the test's, element by element.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from vitis_offload.dpu.boards import resolve_target
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.from_onnx.onnx_node import session
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.pipeline.options import Options
from vitis_offload.progress import Progress

# Every input of these stays an input of the model.
ON_DATA = """Add And Concat Div Einsum Equal Gather GatherElements GatherND Greater GreaterOrEqual GridSample Less
LessOrEqual MatMul Max Mean Min Mod Mul Or Pow RoiAlign ScatterElements ScatterND Sub Sum Where Xor"""
WITH_CONSTANTS = """Abs AffineGrid ArgMax ArgMin Atan AveragePool BatchNormalization Ceil Celu CenterCropPad Clip Col2Im
Conv ConvTranspose Cos CumSum DeformConv DepthToSpace Dropout Elu Erf Exp Expand Flatten Floor Gelu Gemm
GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization GRU HardSigmoid HardSwish Hardmax Identity
InstanceNormalization LayerNormalization LeakyRelu Log LogSoftmax LpNormalization LpPool LRN LSTM MaxPool MaxUnpool
MeanVarianceNormalization Mish Neg NonMaxSuppression Not Pad PRelu Reciprocal ReduceL1 ReduceL2 ReduceLogSum
ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize RMSNormalization
Round Selu Shape Shrink Sigmoid Sign Sin Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Swish Tanh
ThresholdedRelu Tile TopK Transpose Unsqueeze Upsample"""
VISION = frozenset(f"{ON_DATA} {WITH_CONSTANTS}".split())


def _array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def agree(expected: list[np.ndarray], actual: list[np.ndarray]) -> bool:
    return len(expected) == len(actual) and all(
        (a.shape, a.dtype) == (b.shape, b.dtype)
        and (np.allclose(a, b, 2e-3, 1e-5, equal_nan=True) if a.dtype.kind == "f" else np.array_equal(a, b))
        for a, b in zip(expected, actual)
    )


def cases(pattern: str = "", every_operator: bool = False) -> Iterator[tuple[str, Any, list, list]]:
    """The name, model, inputs and expected outputs of each test that counts."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    for test in tests:
        model, op = test.model, test.model.graph.node[0].op_type
        chosen = len(model.graph.node) == 1 and "_expanded" not in test.name and (every_operator or op in VISION)
        if not chosen or not re.search(pattern, test.name):
            continue
        try:
            inputs, outputs = (list(map(_array, values)) for values in test.data_sets[0])
            kept = len(inputs) if op in ON_DATA.split() else 1
            for value, array in zip(model.graph.input[kept:], inputs[kept:]):
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            del model.graph.input[kept:]
            feed = {value.name: x for value, x in zip(model.graph.input, inputs)}
            if not agree(outputs, session(model).run(None, feed)):
                continue
        except Exception:
            continue
        yield test.name, model, inputs[:kept], outputs


def outcome(model: Any, inputs: list[np.ndarray], expected: list[np.ndarray]) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "node.onnx")
        onnx.save(model, path)
        try:
            analysis = Analysis(path, inputs, Options(resolve_target("zcu104")), Progress())
            host = HostModel(analysis.partition, analysis.imported.input_names, path.with_suffix(".so"))
            return "right" if agree(expected, host.bound()(analysis.model.examples)) else "wrong", ""
        except OffloadError as error:
            return "refused", str(error)
        except Exception:
            return "traceback", traceback.format_exc(-2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the tests' names")
    parser.add_argument("--all", action="store_true", help="every operator, not only those of vision models")
    arguments, counts = parser.parse_args(), Counter[str]()
    for name, *case in cases(arguments.pattern, arguments.all):
        verdict, detail = outcome(*case)
        counts[verdict] += 1
        if verdict != "right":
            print(f"{verdict:9} {name} {detail}", flush=True)
    total = counts.total()
    print(
        f"{total} tests: " + ", ".join(f"{count} {verdict} ({count / total:.1%})" for verdict, count in counts.items())
    )
    return 1 if counts["wrong"] or counts["traceback"] or counts["right"] < 0.9 * total else 0


if __name__ == "__main__":
    sys.exit(main())
