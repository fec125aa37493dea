"""`sparq-onnx prune`, on small models whose inputs are redundant enough to be pruned with little loss."""

import os
import re
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from commands import (
    FLOAT,
    INT64,
    PRUNE,
    Capture,
    change_samples,
    check_refused,
    correlated,
    node,
    normal,
    run,
    save_model,
    save_text_model,
    workplace,
)
from onnxruntime_ep_sparq.graph import Array, Graph
from onnxruntime_ep_sparq.layers import find_layers
from onnxruntime_ep_sparq.runtime import stock_session
from onnxruntime_ep_sparq.solver import prune_weights

__all__ = ["workplace"]


def output(path: str, x: Array) -> Array:
    return np.asarray(stock_session(path, 1).run(None, {"x": x})[0])


def pruned_weights() -> dict[str, Array]:
    return {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load("out.onnx").graph.initializer}


def check_prunes(nodes: list[onnx.NodeProto], weights: dict[str, Array], x: Array, layers: int = 1) -> None:
    """Half of each layer goes, at a small share of the error of 0.27 that removing the smallest weights would give."""
    save_model(nodes, {"x": (FLOAT, ["batch", *x.shape[1:]])}, weights)
    np.savez("samples.npz", x=x[16:])
    assert run(PRUNE) == 0
    found, _ = find_layers(Graph(onnx.load("out.onnx")))
    assert [np.mean(layer.weights() == 0) for layer in found] == [0.5] * layers
    expected = output("model.onnx", x[:16])
    assert np.linalg.norm(output("out.onnx", x[:16]) - expected) < 0.06 * np.linalg.norm(expected)


@pytest.mark.parametrize("zeros", [0.25, 0.5, 0.7])
def test_every_window_of_every_output_loses_the_same_share(zeros: float) -> None:
    save_model([node("MatMul", ["x", "w"], ["y"])], {"x": (FLOAT, ["batch", 300])}, {"w": normal(300, 5)})
    np.savez("samples.npz", x=correlated(64, 300))
    assert run(f"{PRUNE} --zeros {zeros}") == 0
    for window in np.split(pruned_weights()["w"], [128, 256]):
        assert ((window == 0).sum(0) == round(zeros * len(window))).all()


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("bias", [(), (1,), (24,), (1, 24)])
def test_gemm(transposed: int, bias: tuple[int, ...]) -> None:
    gemm = node(
        "Gemm", ["t", "w", "b" if bias else ""], ["y"], transA=transposed, transB=transposed, alpha=2.0, beta=0.25
    )
    weights = {"w": normal(24, 64) if transposed else normal(64, 24), "b": normal(*bias)}
    check_prunes([node("Transpose" if transposed else "Identity", ["x"], ["t"]), gemm], weights, correlated(256, 64))


def test_shared_weights_are_split_and_no_unused_copy_stays() -> None:
    nodes = [
        node("Constant", [], ["stored"], value=onnx.numpy_helper.from_array(normal(64, 64) / 8)),
        node("Transpose", ["stored"], ["w"]),
        node("Gemm", ["x", "w", "b"], ["hidden"]),
        node("MatMul", ["hidden", "w"], ["product"]),
        node("Add", ["b", "product"], ["biased"]),
        node("Add", ["biased", "x"], ["y"]),
    ]
    check_prunes(nodes, {"b": normal(64)}, correlated(256, 64), layers=2)
    assert len(pruned_weights()) == 4 and len(onnx.load("out.onnx").graph.node) == 4


def test_a_tied_embedding_table_stays_dense() -> None:
    nodes = [
        node("Gather", ["w", "row"], ["shift"]),
        node("Add", ["x", "shift"], ["h"]),
        node("MatMul", ["h", "w"], ["y"]),
    ]
    check_prunes(nodes, {"w": normal(64, 64), "row": np.array(3)}, correlated(256, 64))
    assert np.array_equal(pruned_weights()["w"], normal(64, 64))


def test_branches_and_sequences_cross_segments() -> None:
    result = onnx.helper.make_tensor_value_info("inner", FLOAT, None)
    body = onnx.helper.make_graph([node("Add", ["x", "hidden"], ["inner"])], "body", [], [result])
    nodes = [
        node("SequenceConstruct", ["x"], ["list"]),
        node("SequenceAt", ["list", "zero"], ["first"]),
        node("MatMul", ["first", "w1"], ["hidden"]),
        node("If", ["yes"], ["branch"], then_branch=body, else_branch=body),
        node("SequenceAt", ["list", "zero"], ["again"]),
        node("Sub", ["branch", "again"], ["difference"]),
        node("MatMul", ["difference", "w2"], ["y"]),
    ]
    weights = {"w1": normal(64, 64), "w2": normal(64, 16), "zero": np.array(0), "yes": np.array(True)}
    check_prunes(nodes, weights, correlated(256, 64), layers=2)


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}),
        ((2, 2), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ((2, 2), {"auto_pad": "SAME_LOWER"}),
        ((3,), {"auto_pad": "VALID"}),
    ],
)
def test_convolution(kernel: tuple[int, ...], attributes: dict[str, Any]) -> None:
    places = (5,) * len(kernel)
    x = np.moveaxis(correlated(128 * 5 ** len(kernel), 48).reshape(128, *places, 48), -1, 1).copy()
    check_prunes([node("Conv", ["x", "w", "b"], ["y"], **attributes)], {"w": normal(8, 48, *kernel), "b": normal(8)}, x)
    (layer,), _ = find_layers(Graph(onnx.load("model.onnx")))
    expected = layer.outputs_last(output("model.onnx", x))
    np.testing.assert_allclose(layer.patches(x) @ layer.weights() + normal(8), expected, atol=1e-3)


@pytest.mark.parametrize("block", [128, 256, 640])
@pytest.mark.parametrize("has_bias", [False, True])
def test_the_fit_makes_up_for_earlier_errors_once(block: int, has_bias: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("onnxruntime_ep_sparq.solver.LARGEST_BLOCK", block)
    x, weights = correlated(1024, 600), normal(600, 16)
    damaged = 0.7 * x + 2 * has_bias
    pruned, shift, _ = prune_weights(weights, lambda: [(damaged, (x - damaged) @ weights)], 0.5, has_bias)
    assert np.mean(pruned == 0) == 0.5
    assert np.linalg.norm(damaged @ pruned + has_bias * shift - x @ weights) < 0.02 * np.linalg.norm(x @ weights)


def test_memory_follows_the_block_and_not_the_depth(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("onnxruntime_ep_sparq.solver.LARGEST_BLOCK", 256)
    x, weights = correlated(64, 4096), normal(4096, 4)
    tracemalloc.start()
    prune_weights(weights, lambda: [(x, np.zeros((64, 4), np.float32))], 0.5, False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 64 * 256**2


def test_a_solver_without_memory_names_the_layer(capfd: Capture, monkeypatch: pytest.MonkeyPatch) -> None:
    def fail(_: Array) -> None:
        raise MemoryError

    save_text_model()
    monkeypatch.setattr(np.linalg, "inv", fail)
    check_refused(capfd, PRUNE, "cannot prune layer, of 64 x 32 weights: out of memory")


def test_reports_the_neighbours_that_survive(capfd: Capture) -> None:
    x = normal(400, 64)
    save_model([node("MatMul", ["x", "w"], ["embedding"])], {"x": (FLOAT, ["batch", 64])}, {"w": normal(64, 32)})
    np.savez("samples.npz", x=x)
    assert run(PRUNE) == 0
    printed = capfd.readouterr().out
    assert "50 held-out samples, whose neighbours are sought among 400" in printed

    def nearest(path: str) -> Array:
        vectors = output(path, x)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.argsort(-vectors @ vectors.T)[:, 1:11]

    kept = np.mean([len(set(a) & set(b)) for a, b in zip(nearest("model.onnx"), nearest("out.onnx"))]) * 10
    assert kept < 80 and abs(float(re.findall(r"top 10 neighbours kept ([\d.]+)%", printed)[0]) - kept) < 5


def test_names_every_weight_that_it_skips(capfd: Capture) -> None:
    result = onnx.helper.make_tensor_value_info("inner", FLOAT, None)
    own = onnx.numpy_helper.from_array(normal(16, 16), "branch_own")
    products = [node("MatMul", ["d", "branch_outer"], ["e"]), node("MatMul", ["e", "branch_own"], ["inner"])]
    body = onnx.helper.make_graph(products, "body", [], [result], [own])
    nodes = [
        node("Gather", ["table", "ids"], ["x"]),
        node("MatMul", ["x", "taken"], ["a"]),
        node("Attention", ["a", "fused", "bias"], ["b"], domain="com.microsoft", num_heads=2),
        node("Cast", ["half"], ["widened"], to=FLOAT),
        node("MatMul", ["b", "widened"], ["c"]),
        node("MatMul", ["first", "c"], ["d"]),
        node("If", ["yes"], ["y"], then_branch=body, else_branch=body),
    ]
    weights = {name: normal(16, 16) for name in ("table", "taken", "branch_outer")}
    weights |= {"fused": normal(16, 48), "bias": normal(48), "first": normal(4, 4), "yes": np.array(True)}
    save_model(nodes, {"ids": (INT64, ["batch", 4])}, weights | {"half": normal(16, 16).astype(np.float16)})
    np.savez("samples.npz", ids=np.arange(64).reshape(16, 4) % 16)
    assert run(PRUNE) == 0
    lines = capfd.readouterr().out.split("\n\n")[0].splitlines()
    assert lines[0] == "Skipped 6 weights:"
    why = {line.split()[0]: line for line in lines[2:]}
    causes = {"table": "Gather", "fused": "Attention", "half": "converted", "first": "second operand"}
    causes |= {"branch_outer": "inside If", "branch_own": "inside If"}
    assert why.keys() == causes.keys() and all(causes[name] in why[name] for name in why), why


def test_names_the_weights_that_are_also_inputs(capfd: Capture) -> None:
    nodes = [node("MatMul", ["x", "listed"], ["hidden"]), node("MatMul", ["hidden", "unlisted"], ["y"])]
    inputs: dict[str, tuple[int, list[Any]]] = {"x": (FLOAT, ["batch", 64]), "listed": (FLOAT, [64, 64])}
    save_model(nodes, inputs, {"listed": normal(64, 64), "unlisted": normal(64, 8)})
    np.savez("samples.npz", x=correlated(32, 64))
    assert run(PRUNE) == 0
    printed = capfd.readouterr().out
    assert "also inputs" in printed and printed.endswith("False.\n  listed\n")


def test_replaces_a_file_only_when_asked(capfd: Capture) -> None:
    save_text_model()
    Path("out.onnx").write_text("old")
    check_refused(capfd, PRUNE, "out.onnx exists", "--force")
    assert run(f"{PRUNE} --force") == 0
    assert np.mean(pruned_weights()["w"] == 0) == 0.5


@pytest.mark.parametrize("value", [0, 3])
def test_inputs_that_never_vary(value: int) -> None:
    nodes = [node("Gemm", ["x", "w", "b"], ["y"])]
    check_prunes(nodes, {"w": normal(64, 8), "b": normal(8)}, np.full((32, 64), value, np.float32))


def test_zeros_stay_when_pruning_again() -> None:
    save_text_model()
    assert run(f"{PRUNE} --zeros 0.7") == 0
    zeros = pruned_weights()["w"] == 0
    os.replace("out.onnx", "model.onnx")
    assert run(PRUNE) == 0
    assert not pruned_weights()["w"][zeros].any()


def test_padding_and_the_form_of_the_files_do_not_matter(capfd: Capture) -> None:
    save_text_model()
    assert run(PRUNE) == 0
    expected, printed = pruned_weights(), capfd.readouterr()
    assert "4 held-out samples" in printed.out and "[1/1" in printed.err

    save_text_model(save_as_external_data=True, location="weights.bin")
    ids = np.load("samples.npz")["input_ids"]
    change_samples(input_ids=np.where(ids, ids, 7).astype(np.int32), attention_mask=ids > 0, texts=np.array([{}]))
    assert run(f"{PRUNE} --force") == 0
    os.remove("weights.bin")
    assert all(np.array_equal(value, expected[name]) for name, value in pruned_weights().items())


def test_fixed_batch_float64_and_a_scalar() -> None:
    nodes = [node("Mul", ["x", "scale"], ["scaled"]), node("MatMul", ["scaled", "w"], ["y"])]
    save_model(nodes, {"x": (FLOAT, [3, 64]), "scale": (FLOAT, [])}, {"w": normal(64, 8)})
    np.savez("samples.npz", x=correlated(50, 64).astype(np.float64), scale=2.0)
    assert run(PRUNE) == 0


def test_external_data_behind_links_as_in_a_hub_cache(capfd: Capture) -> None:
    save_text_model(save_as_external_data=True, location="weights.bin")
    os.mkdir("blobs")
    for name, blob in {"model.onnx": "blobs/1", "weights.bin": "blobs/2"}.items():
        os.rename(name, blob)
        os.symlink(blob, name)
    check_refused(capfd, "prune model.onnx blobs/2 --inputs samples.npz", "would overwrite")
    assert run("prune model.onnx pruned.onnx --inputs samples.npz") == 0
    capfd.readouterr()
    os.remove("pruned.onnx")

    os.rename("blobs/2", "elsewhere")
    os.symlink("../elsewhere", "blobs/2")
    check_refused(capfd, "prune model.onnx pruned.onnx --inputs samples.npz", "weights.bin")


def test_never_overwrites_an_input(capfd: Capture) -> None:
    save_text_model(save_as_external_data=True, location="weights.bin")
    os.symlink("model.onnx", "soft")
    os.link("model.onnx", "hard")
    os.symlink(".", "here")
    for name in ("model.onnx", "soft", "hard", "here/model.onnx", "weights.bin", "here/weights.bin", "samples.npz"):
        check_refused(capfd, PRUNE.replace("out.onnx", f"{name} --force"), "would overwrite")
    for name in ("here", "absent/out.onnx"):
        check_refused(capfd, PRUNE.replace("out.onnx", name), "cannot write")


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(failure: BaseException, monkeypatch: pytest.MonkeyPatch) -> None:
    def fail(_: int) -> None:
        raise failure

    save_text_model()
    Path("out.onnx").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    assert run(f"{PRUNE} --force") != 0
    assert sorted(os.listdir()) == ["model.onnx", "out.onnx", "samples.npz"] and Path("out.onnx").read_text() == "old"


def test_refuses_a_model_over_2_gib_before_reading_it(capfd: Capture) -> None:
    save_text_model(save_as_external_data=True, location="weights.bin")
    model = onnx.load("model.onnx", load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == "length").value = str(2**31)
    Path("model.onnx").write_bytes(model.SerializeToString())
    check_refused(capfd, PRUNE, "over 2 GiB")


def test_refuses_what_cannot_be_fitted(capfd: Capture) -> None:
    inputs = {"x": (FLOAT, ["batch", 64])}
    save_model([node("Log", ["x"], ["log"]), node("MatMul", ["log", "w"], ["y"], "last")], inputs, {"w": normal(64, 8)})
    np.savez("samples.npz", x=normal(16, 64))
    check_refused(capfd, PRUNE, "last", "NaN")
    np.savez("samples.npz", x=np.full((16, 64), np.nan))
    check_refused(capfd, PRUNE, "'x'", "NaN")
    save_model([node("Relu", ["x"], ["y"])], inputs, {})
    check_refused(capfd, PRUNE, "no MatMul, Gemm or Conv")
