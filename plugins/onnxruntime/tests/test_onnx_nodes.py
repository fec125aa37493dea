"""ONNX's own node tests, with every input but the first made constant so that the provider can take them."""

import copy
import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

OPERATORS = {"Conv", "Gemm", "MatMul", "MatMulInteger", "QLinearConv", "QLinearMatMul"}

# Importing a module registers its cases. The public loader would compute those of every other operator too.
for operator in sorted(OPERATORS):
    importlib.import_module(f"{node.__name__}.{operator.lower()}")

# The stock provider has no QLinearMatMul with f16 scales, and no Gemm of other ranks than 2.
UNSUPPORTED = ("float16", "gemm_linear", "gemm_high_rank")
CASES = [
    case
    for case in node._NodeTestCases
    if case.model.graph.node[0].op_type in OPERATORS and not any(word in case.name for word in UNSUPPORTED)
]
MAY_BE_LEFT = ("transposeA", "all_attributes", "matrix_bias", "3d", "4d", "bcast", "1d_1d")


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == OPERATORS


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(providers, case):
    model = copy.deepcopy(case.model)
    [(inputs, outputs)] = case.data_sets
    for value, array in zip(model.graph.input[1:], inputs[1:], strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
    del model.graph.input[1:]
    # ONNX may be newer than the runtime, and has only added types to these operators since.
    model.ir_version = min(model.ir_version, 10)
    model.opset_import[0].version = min(model.opset_import[0].version, 22)

    [actual], report = providers.run(model, [{model.graph.input[0].name: inputs[0]}])
    providers.agree(actual, [np.asarray(output) for output in outputs])
    if not any(word.lower() in case.name.lower() for word in MAY_BE_LEFT):
        report.expect(taken=1)
