"""The provider in whole sessions: shapes, initializers, control flow, threads, options and the report."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_sparq
import pytest
from conftest import RUNTIME
from graphs import DEPTH, LINEAR, OUTPUTS, ROUNDED, SAME, Graph, branches, dynamic, integer_product, matmul

each = pytest.mark.parametrize
each_form = each("layer, tolerance", LINEAR.values(), ids=LINEAR)
SQUARE = (DEPTH, DEPTH)


# Shapes


@each_form
def test_dynamic_and_empty_shapes(g, check, layer, tolerance):
    x = g.input(dims=["batch", "tokens", DEPTH])
    y = g.Relu(g.Add(layer(g, x), g.random(OUTPUTS)))
    feeds = [{x: g.random((*rows, DEPTH))} for rows in [(0, 3), (1, 1), (3, 50), (2, 0), (1, 7)]]
    check(g, y, feeds=feeds, tolerance=tolerance).expect(taken=1)


@each("bias", [(OUTPUTS,), (1, OUTPUTS)], ids=str)
def test_unknown_rank(g, check, bias):
    x = g.input(dims=None)
    feeds = [{x: g.random((*rows, DEPTH))} for rows in [(3,), (), (2, 3, 4)]]
    check(g, g.Add(matmul(g, x), g.random(bias)), feeds=feeds)


@each("attributes", [{"pads": [1] * 4}, {"auto_pad": "SAME_UPPER", "strides": [2, 2]}], ids=str)
def test_images_of_changing_size(g, check, attributes):
    x = g.input(dims=["batch", 4, "height", "width"])
    feeds = [{x: g.random((n, 4, h, w))} for n, h, w in [(1, 8, 8), (2, 5, 13), (0, 8, 8), (1, 1, 1), (1, 8, 8)]]
    check(g, g.Conv(x, g.weights((6, 4, 3, 3)), **attributes), feeds=feeds).expect(taken=1)


@each_form
@each("depth", [DEPTH - 1, 2 * DEPTH])
def test_wrong_depth_names_the_node(g, providers, layer, tolerance, depth):
    x = g.input(dims=["rows", "depth"])
    model = g.model(layer(g, x, name="projection"))
    session = providers.sparq(model)
    with pytest.raises(Exception, match="projection"):
        session.run(None, {x: g.random((5, depth))})
    providers.agree(session.run(None, g.feeds), providers.stock(model).run(None, g.feeds), tolerance)


@each("shape", [(1, 5, 8, 8), (1, 4, 8), (1, 4, 1, 1)], ids=str)
def test_wrong_image_names_the_node(g, providers, shape):
    x = g.input(shape, dims=None)
    session = providers.sparq(g.model(g.Conv(x, g.weights((6, 4, 3, 3)), name="stem")))
    with pytest.raises(Exception, match="stem"):
        session.run(None, g.feeds)


# Initializers


def test_shared_initializers(g, check):
    x, weights, bias = g.input(), g.constant(g.weights(SQUARE)), g.constant(g.random(DEPTH))
    y = g.Gemm(g.Gemm(x, weights, bias), weights, bias, transB=1)
    check(g, y, g.Mul(x, bias), g.Add(g.input(SQUARE), weights)).expect(taken=2)


def test_initializer_is_an_output(g, check):
    weights = g.constant(g.weights())
    check(g, g.MatMul(g.input(), weights), weights)


def test_weights_from_constant_nodes(g, check):
    weights = g.Constant(value=onnx.numpy_helper.from_array(g.weights((OUTPUTS, DEPTH))))
    check(g, g.MatMul(g.input(), g.Transpose(weights))).expect(taken=1)


@each("which, shape", [(0, (DEPTH, OUTPUTS)), (1, (OUTPUTS,))], ids=["weights", "bias"])
def test_overridable_initializer(g, check, which, shape):
    y = g.Add(matmul(g, g.tokens()), g.random(OUTPUTS))
    name = g.initializers[which].name
    g.inputs.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    check(g, y, feeds=[{}, {name: g.random(shape)}, {}]).expect(taken=which, left=1 - which)


@each("form", ["f32", "dynamic", "qdq", "nbits"])
def test_any_constant_can_be_replaced(g, providers, form):
    layer, tolerance = LINEAR[form]
    model = g.model(g.Clip(g.Add(layer(g, g.tokens()), g.random(OUTPUTS) * 3), 0.0, 6.0))
    for tensor in g.initializers:
        value = onnx.numpy_helper.to_array(tensor)
        replaced = {tensor.name: np.asarray(value // 2 + 1 if value.dtype.kind in "iu" else value / 2 + 0.01)}
        report = providers.compare(model, [g.feeds], tolerance, initializers=replaced)
        assert all("add_initializer" in layer["reason"] for layer in report if not layer["taken"])


def test_replacing_a_constant_leaves_only_its_layers(g, check):
    x, weights = g.input(), g.constant(g.weights())
    ys = g.MatMul(x, weights), g.MatMul(g.Neg(x), weights), matmul(g, x)
    check(g, *ys, initializers={weights: g.weights()}).expect(taken=1, left=2)


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="the peak of memory is read from Linux")
def test_external_weights_are_not_held_twice(g, tmp_path):
    """A process's peak cannot be reset, so this takes a new one."""
    y, weights = g.input((1, 512)), g.weights((512, 512), zeros=0.9)
    for index in range(48):
        y = g.MatMul(y, weights + np.float32(index) * weights)
    onnx.save(g.model(y), tmp_path / "model.onnx", save_as_external_data=True)
    script = """if True:
        import re, sys, onnxruntime_ep_sparq
        def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        onnxruntime_ep_sparq.register()
        before = peak()
        onnxruntime_ep_sparq.session(sys.argv[1])
        print(peak() - before)"""
    growth = int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.onnx"]))
    assert growth < 48 * weights.nbytes


@each_form
def test_external_data(g, providers, tmp_path, layer, tolerance):
    path = tmp_path / "model.onnx"
    model = g.model(g.Add(layer(g, g.tokens()), g.random(OUTPUTS)))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=100)
    providers.compare(path, [g.feeds], tolerance).expect(taken=1)


@each("source", ["folder", "values", "files"])
def test_external_data_from_elsewhere(g, providers, tmp_path, monkeypatch, source):
    """The user's data counts, and not a file of the same name where the model would look."""
    x, weights = g.input(), g.weights()
    model, options = g.model(g.MatMul(x, np.zeros_like(weights))), ort.SessionOptions()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    monkeypatch.chdir(tmp_path)
    value, data = ort.OrtValue.ortvalue_from_numpy(weights), weights.tobytes()
    if source == "values":
        options.add_external_initializers([g.initializers[0].name], [value])
    elif source == "files":
        options.add_external_initializers_from_files_in_memory(["weights.bin"], [data], [len(data)])
    else:
        (folder := tmp_path / "模型").mkdir()
        (folder / "weights.bin").write_bytes(data)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    session = onnxruntime_ep_sparq.session((tmp_path / "model.onnx").read_bytes(), options, claim="all", report="r")
    providers.agree(session.run(None, g.feeds), [g.feeds[x] @ weights])
    del session
    assert '"taken": true' in (tmp_path / "r").read_text()


def test_external_data_in_a_branch(g, providers, tmp_path):
    x, weights = g.input(), g.constant(g.weights())
    y, condition = branches(g, lambda body: body.MatMul(x, weights), lambda body: matmul(body, x))
    onnx.save(g.model(y), tmp_path / "model.onnx", save_as_external_data=True)
    report = providers.compare(tmp_path / "model.onnx", [g.feeds | {condition: np.array(c)} for c in (True, False)])
    if RUNTIME >= (1, 24, 4):
        assert any("external data of its parent" in layer["reason"] for layer in report.expect(taken=1, left=1))


def test_values_that_are_not_raw_bytes(g, check):
    y = dynamic(g, matmul(g, g.input(), DEPTH))
    for tensor in g.initializers:
        values = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, tensor.data_type, values.shape, values.ravel()))
    check(g, y, tolerance=ROUNDED).expect(taken=2)


# The graph's structure


@each_form
def test_if(g, check, layer, tolerance):
    """A layer in a branch may be left, but must not cost the others their place."""
    x, weights = g.input(), g.constant(g.weights())
    y, condition = branches(g, lambda body: body.Relu(layer(body, x)), lambda body: body.MatMul(x, weights))
    feeds = [{condition: np.array(value)} for value in (True, False)]
    report = check(g, y, g.MatMul(x, weights, name="outside"), feeds=feeds, tolerance=tolerance)
    assert "outside" in [layer["node"] for layer in report.taken]


def test_layers_in_both_branches(g, check):
    x = g.input()
    y, condition = branches(g, lambda body: matmul(body, x), lambda body: matmul(body, x))
    report = check(g, y, matmul(g, x), feeds=[{condition: np.array(value)} for value in (True, False)])
    left = 2 if RUNTIME < (1, 24, 4) else 0
    report.expect(taken=3 - left, left=left)


def test_branches_with_the_same_names(g, check):
    x = g.input()

    def branch(sign):
        body = Graph(prefix="branch_")
        return body.graph(body.MatMul(x, sign * body.weights()))

    condition = g.input((), np.bool_)
    y = g.If(condition, then_branch=branch(1), else_branch=branch(-1))
    check(g, y, feeds=[{condition: np.array(value)} for value in (True, False)])


@each("outer", [False, True], ids=["own weights", "outer weights"])
def test_loop(g, check, outer):
    body = Graph(prefix="body_")
    _, condition, state = body.input((), np.int64), body.input((), np.bool_), body.input()
    weights = (g if outer else body).constant(g.weights(SQUARE) / 2)
    graph = body.graph(body.Identity(condition), body.Add(body.Relu(body.MatMul(state, weights)), state))
    y = g.Loop(np.int64(3), np.True_, matmul(g, g.input(), DEPTH, name="outside"), body=graph)
    assert "outside" in [layer["node"] for layer in check(g, y).taken]


def test_unnamed_nodes(g, check):
    x = g.input()
    outputs = g.Relu(matmul(g, x)), matmul(g, x), dynamic(g, x)
    for node in g.nodes:
        node.ClearField("name")
    check(g, *outputs).expect(taken=3)


@each("layer", [matmul, dynamic])
def test_two_layers_meet_in_one_add(g, check, layer):
    check(g, g.Add(layer(g, g.tokens()), layer(g, g.tokens()))).expect(taken=2)


@each("between", ["Identity", "Softmax"])
def test_residual_from_a_layer_with_the_same_quantizer(g, check, between):
    """One group for both products would feed itself through the node between them."""
    quantized = g.DynamicQuantizeLinear(g.tokens(), results=3)
    a, b = (integer_product(g, quantized, g.weights(dtype=np.int8)) for _ in range(2))
    check(g, g.Add(b, getattr(g, between)(a))).expect(taken=2)


def test_residuals_that_cross(g, check):
    """Each quantizer's products would make a valid group, but the two groups would wait for each other."""
    quantizers = [g.DynamicQuantizeLinear(g.tokens(), results=3) for _ in range(2)]
    a, b, c, d = (integer_product(g, q, g.weights(dtype=np.int8)) for q in quantizers for _ in range(2))
    check(g, g.Add(a, g.Softmax(c)), g.Add(d, g.Softmax(b))).expect(taken=4)


def test_model_without_layers(g, check):
    check(g, g.Relu(g.input())).expect()


# Sessions and threads


def test_sessions_are_independent(providers):
    live = []
    for scale in (1, 2, 3):
        g = Graph()
        model = g.model(g.MatMul(g.input(), g.weights() * scale))
        live.append((providers.sparq(model), providers.stock(model)))
    while live:
        for ours, stock in live:
            providers.agree(ours.run(None, g.feeds), stock.run(None, g.feeds))
        del live[0]


@each("pool", [1, 2])
@each("form", [*LINEAR, "conv"])
def test_concurrent_runs(g, providers, form, pool):
    x = g.input(dims=[1, "rows", DEPTH] if form != "conv" else [1, 4, "rows", 9])
    y = g.Conv(x, g.weights((8, 4, 3, 3)), pads=[1] * 4) if form == "conv" else LINEAR[form][0](g, x, 256)
    feeds = [{x: g.random((1, 4, n, 9) if form == "conv" else (1, n, DEPTH))} for n in (1, 130, 7, 64)]
    model = g.model(g.Relu(y))
    alone, session = providers.sparq(model), providers.sparq(model, pool)
    expected = [alone.run(None, feed) for feed in feeds]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda feed: session.run(None, feed), feeds * 10))
    for ours, theirs in zip(results, expected * 10, strict=True):
        providers.agree(ours, theirs)


@each_form
@each("pool, threads", [(1, 1), (2, 2), (2, None), (1, 2), (2, 1)])
def test_threads(g, check, layer, tolerance, pool, threads):
    y = layer(g, g.input((130, DEPTH)), 520)
    check(g, y, tolerance=tolerance, pool=pool, threads=threads).expect(taken=1)


@each("is_conv", [False, True])
def test_state_that_is_updated_in_place(g, providers, is_conv):
    x = g.input((1, 8, 9, DEPTH), dims=["batch", 8, 9, DEPTH])
    y = g.Add(g.Conv(x, g.weights((8, 8, 1, 1))) if is_conv else matmul(g, x, DEPTH), x)
    providers.compare_in_place(g.model(y), g.feeds)


# Options and the report


@each(
    "key, value", [("quantize", "int3"), ("claim", "most"), ("threads", "many"), ("threads", "-1"), ("threads", "2x")]
)
def test_unknown_value(g, providers, key, value):
    with pytest.raises(Exception, match=f"{key}.*{value}|{value}.*{key}"):
        providers.sparq(g.model(matmul(g, g.input())), **{key: value})


def test_unknown_option(g, providers):
    with pytest.raises(Exception, match="quantise"):
        providers.sparq(g.model(matmul(g, g.input())), quantise="int8")


@each("claim", [None, "faster"])
@each(
    "size, zeros, quantize, taken",
    [(384, 0.0, None, 0), (384, 0.9, None, 1), (384, 0.0, "int8", 1), (4, 0.0, "int8", 0)],
    ids=["dense", "sparse", "quantized", "tiny"],
)
def test_only_gains_are_claimed_by_default(g, check, claim, size, zeros, quantize, taken):
    y = matmul(g, g.input((16, size)), size, size, zeros)
    report = check(g, y, tolerance=ROUNDED if quantize else SAME, claim=claim, quantize=quantize)
    report.expect(taken, left=1 - taken)


@each("zeros, groups, taken", [(0.5, 1, 0), (0.8, 1, 1), (0.8, 2, 0)])
def test_only_very_sparse_convolutions_are_claimed_by_default(g, check, zeros, groups, taken):
    weights = g.weights((32, 32 // groups, 3, 3))
    weights[np.random.default_rng(0).random(weights.shape) < zeros] = 0
    check(g, g.Conv(g.input((1, 32, 8, 8)), weights, group=groups), claim=None).expect(taken, left=1 - taken)


def test_session_that_saves_a_compiled_model(g, providers, tmp_path):
    config = {"ep.context_enable": "1", "ep.context_file_path": str(tmp_path / "compiled.onnx")}
    _, report = providers.run(g.model(matmul(g, g.input())), [g.feeds], config=config)
    assert "ep.context_enable" in report.expect(left=1)[0]["reason"]


@each("suffix", ["onnx", "ort"])
def test_optimized_model_says_why_it_is_left(g, providers, tmp_path, suffix):
    path, options = tmp_path / f"optimized.{suffix}", ort.SessionOptions()
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(g.model(dynamic(g, g.input())).SerializeToString(), options)
    assert "optimizer" in providers.compare(path, [g.feeds]).expect(left=1)[0]["reason"]


def test_a_session_is_quiet(g, capfd):
    model = g.model(g.Softmax(matmul(g, g.input())))
    onnxruntime_ep_sparq.session(model.SerializeToString(), claim="all").run(None, g.feeds)
    assert "not assigned" not in capfd.readouterr().err


@each("dtype", [np.float32, np.int8])
@each("zeros", [0.0, 0.95])
def test_zeros_choose_the_format(g, check, dtype, zeros):
    x, weights = g.input((32, 384)), g.weights((384, 384), dtype, zeros)
    y = integer_product(g, g.DynamicQuantizeLinear(x, results=3), weights) if dtype == np.int8 else g.MatMul(x, weights)
    [layer] = check(g, y).expect(taken=1)
    assert layer["zeros"] == pytest.approx(np.mean(weights == 0), abs=0.01)
    assert layer["format"].lower() in (("compressed", "windows", "bundles") if zeros else ("dense",))


def test_report(g, check):
    name = 'a "quoted"\\name\twith é'
    y = g.Relu(matmul(g, g.input(), name=name))
    report = check(g, g.MatMul(y, g.input((OUTPUTS, 3)), name="scores"), feeds=[{}] * 3).expect(taken=1, left=1)
    taken, left = sorted(report, key=lambda layer: layer["node"])
    expected = {"node": name, "op": "MatMul", "outputs": OUTPUTS, "depth": DEPTH, "zeros": 0, "rows": 5, "runs": 3}
    assert {key: taken[key] for key in expected} == expected
    assert sorted(taken["fused"]) == ["MatMul", "Relu"]
    assert taken["weights"] and taken["microseconds"] >= 0
    assert left == {"node": "scores", "op": "MatMul", "taken": False, "reason": left["reason"]}


@each("name", ["a\u2028b\u2029c\x85d\x1ce", "投影 🙂"])
def test_report_keeps_a_name_on_one_line(g, check, name):
    assert check(g, matmul(g, g.input(), name=name)).expect(taken=1)[0]["node"] == name


@each("raw", [b"caf\xe9", b"\xc0\xaf..", b"\xed\xa0\x80.", b"..\xe2\x80", b"\xf4\x90\x80\x80"], ids=repr)
def test_report_of_a_name_that_is_not_utf8(g, providers, tmp_path, raw):
    path = tmp_path / "model.onnx"
    path.write_bytes(g.model(matmul(g, g.input(), name="NAME")).SerializeToString().replace(b"NAME", raw))
    [layer] = providers.compare(path, [g.feeds]).expect(taken=1)
    assert layer["node"] == raw.decode(errors="backslashreplace")


def test_report_that_cannot_be_opened(g, providers, tmp_path):
    with pytest.raises(Exception, match="missing.*cannot be written"):
        providers.sparq(g.model(matmul(g, g.input())), report=tmp_path / "missing" / "report.jsonl")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no full device")
def test_report_on_a_full_disk(g, providers, capfd):
    providers.sparq(g.model(matmul(g, g.input())), report="/dev/full")
    gc.collect()
    assert "the report /dev/full was not written: No space" in capfd.readouterr().err


@each("function", ["HardSwish", "Mish"])
def test_reasons_outlast_the_inlining_of_a_function(g, check, function):
    x = getattr(g, function)(g.input())
    report = check(g, matmul(g, x, 256), matmul(g, x, 256, zeros=0.9), claim=None).expect(taken=1, left=1)
    assert "45% zeros" in next(layer["reason"] for layer in report if not layer["taken"])


# Registering


def test_register_may_be_called_again():
    assert onnxruntime_ep_sparq.register() == onnxruntime_ep_sparq.register() == "SparqExecutionProvider"
    assert [device.ep_name for device in ort.get_ep_devices()].count("SparqExecutionProvider") == 1


@pytest.mark.skipif(RUNTIME < (1, 25), reason="an older runtime cannot name a plug-in in its list of providers")
def test_named_provider_outlasts_a_wrong_request(g, providers):
    x = g.input(dims=["rows", "depth"])
    model, name = g.model(matmul(g, x)), onnxruntime_ep_sparq.register()
    session = ort.InferenceSession(
        model.SerializeToString(), providers=[(name, {"claim": "all"}), "CPUExecutionProvider"]
    )
    for _ in range(2):
        with pytest.raises(Exception, match="sparq: .* does not fit the weights"):
            session.run(None, {x: g.random((5, DEPTH + 1))})
    assert name in session.get_providers()
    providers.agree(session.run(None, g.feeds), providers.stock(model).run(None, g.feeds))


def test_saving_as_onnx_says_what_to_do(g, providers, tmp_path):
    model, options = g.model(matmul(g, g.input())), ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    with pytest.raises(ValueError, match=r"saved.onnx.*\.ort"):
        onnxruntime_ep_sparq.session(model.SerializeToString(), options, claim="all")
    options.optimized_model_filepath = str(tmp_path / "saved.ort")
    onnxruntime_ep_sparq.session(model.SerializeToString(), options, claim="all")
    providers.compare(tmp_path / "saved.ort", [g.feeds]).expect(taken=1)
