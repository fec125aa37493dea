"""Small random models in unmodified llama.cpp, with and without the plug-in."""

import itertools
import re
from dataclasses import replace

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from programs import BUILDS, PLUGINS, run
from random_models import RandomModel, Shape, finish, mix_of, random_matrix, write_llama
from side_by_side import Side

PLUGIN = {"GGML_BACKEND_PATH": PLUGINS["llama"]}
# The vocabulary is as large as the width, so that rows of logits and of embeddings have one length.
SHAPE = Shape(width=256, hidden=512, heads=4, key_heads=2, layers=2, vocabulary=256)
TAKEN = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"]


def each_type():
    types = itertools.cycle([*TAKEN, "F16"])
    return lambda _: Type[next(types)]


def write_bert(path):
    model = RandomModel(path, "bert", replace(SHAPE, key_heads=SHAPE.heads), each_type())
    model.writer.add_token_type_count(2)
    model.writer.add_causal_attention(False)
    model.matrix("token_embd", SHAPE.vocabulary, SHAPE.width)
    model.matrix("position_embd", 8192, SHAPE.width, kind=Type.F16)
    norms = ["token_embd_norm"]
    for block in ("blk.0", "blk.1"):
        model.attention(block)
        model.matrix(f"{block}.ffn_up", SHAPE.hidden, SHAPE.width)
        model.matrix(f"{block}.ffn_down", SHAPE.width, SHAPE.hidden)
        norms += [f"{block}.attn_output_norm", f"{block}.layer_output_norm"]
    for name in norms:
        model.norm(name)
        model.writer.add_tensor(f"{name}.bias", np.zeros(SHAPE.width, np.float32))
    finish(model.writer)


def write_lora(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    random = np.random.default_rng(1)
    for name, kind in (("attn_q", Type.F16), ("attn_output", Type.Q8_0)):
        for half, shape in (("a", (32, SHAPE.width)), ("b", (SHAPE.width, 32))):
            writer.add_tensor(f"blk.0.{name}.weight.lora_{half}", random_matrix(random, kind, *shape), raw_dtype=kind)
    finish(writer)


def write_dequantized(path):
    reader = gguf.GGUFReader(path)
    writer = gguf.GGUFWriter(f"{path}.f32", reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.")):
            writer.add_key_value(name, field.contents(), field.types[0])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, gguf.quants.dequantize(tensor.data, tensor.tensor_type))
    finish(writer)


@pytest.fixture(scope="module", autouse=True)
def models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("models"))
        write_llama("untied", SHAPE, each_type(), tied=False)
        write_llama("tied", SHAPE, mix_of("Q4_K_M"))
        # Each token ranks all experts. If it chose some, a rounding on either side could change its choice.
        write_llama("experts", replace(SHAPE, experts=4, experts_used=4), each_type())
        write_llama("large", replace(SHAPE, width=1024, hidden=8192, heads=16), mix_of("Q8_0"))
        write_bert("bert")
        write_lora("lora")
        for name in ("untied", "tied", "experts", "bert"):
            write_dequantized(name)
        yield


def row_errors(actual, expected):
    actual, expected = (np.frombuffer(run.stdout, np.float32).reshape(-1, SHAPE.width) for run in (actual, expected))
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def assert_as_close_as_stock(sparq, arguments):
    """Both sides round their inputs, so they are measured against the model in f32."""
    exact = run("scenario", *re.sub(r"(model=\w+)", r"\1.f32", arguments).split())
    errors, stock_errors = row_errors(sparq, exact), row_errors(run("scenario", *arguments.split()), exact)
    assert np.median(errors) < 1.2 * np.median(stock_errors) < 0.2
    assert errors.max() < 2 * stock_errors.max()


@pytest.mark.parametrize(
    "arguments",
    [
        "model=untied",
        "model=tied threads=1",
        "model=tied threads=9",
        "model=tied mmap=0",
        "model=tied flash=0",
        f"model=tied cache={Type.Q8_0.value}",
        f"model=tied cache={Type.Q4_0.value}",
        "model=tied lora=lora",
        "model=tied sequences=3",
        "model=tied sequences=3 unified",
        "model=tied second_model=untied contexts=2",
        "model=experts",
        "model=experts sequences=3 threads=5 mmap=0",
        "model=bert embeddings sequences=2",
        "model=tied embeddings",
    ],
)
def test_agrees_with_stock(arguments):
    sparq = run("scenario", *arguments.split(), SPARQ_VERBOSE=1, **PLUGIN)
    assert "sparq_linear_run" in sparq.log
    assert ("sparq_attention" in sparq.log) == (not arguments.endswith(("flash=0", f"cache={Type.Q4_0.value}")))
    assert "sparq leaves" not in sparq.log
    assert_as_close_as_stock(sparq, arguments)


def test_the_adapter_matters():
    assert row_errors(run("scenario", "model=tied", "lora=lora"), run("scenario", "model=tied")).min() > 0.2


def test_the_bits_do_not_depend_on_the_threads():
    results = {run("scenario", "model=experts", f"threads={threads}", **PLUGIN).stdout for threads in (1, 2, 6, 64)}
    # OpenMP may give a smaller team than ggml asks for.
    results.add(run("scenario", "model=experts", "threads=16", OMP_THREAD_LIMIT=3, **PLUGIN).stdout)
    assert len(results) == 1


def test_one_line_says_what_was_taken():
    [line] = re.findall("sparq [0-9].*", run("scenario", "model=untied", SPARQ_ISA="portable", **PLUGIN).log)
    assert "took 14 weights" in line
    assert "portable" in line
    assert all(name in line.upper() for name in TAKEN)


def test_without_repacking_the_weights_stay():
    sparq = run("scenario", "model=tied", "repack=0", SPARQ_VERBOSE=1, **PLUGIN)
    assert "sparq_linear" not in sparq.log
    assert sparq.log.count("took no weights, but takes flash attention") == 1
    assert_as_close_as_stock(sparq, "model=tied repack=0")


def test_joining_after_a_model_has_loaded():
    arguments = "model=tied second_model=untied"
    sparq = run("scenario", *arguments.split(), f"late_backend={PLUGINS['llama']}")
    assert "took 14 weights" in sparq.log
    assert_as_close_as_stock(sparq, arguments)


@pytest.mark.parametrize("name", ["libggml-sparq.so", "renamed.so"])
def test_preloading(name, tmp_path):
    (tmp_path / name).symlink_to(PLUGINS["llama"])
    assert "took 14 weights" in run("scenario", "model=untied", LD_PRELOAD=tmp_path / name).log


@pytest.mark.parametrize("variable", ["GGML_BACKEND_PATH", "LD_PRELOAD"])
def test_the_comparison_keeps_the_plugin_out_of_stock(variable, monkeypatch):
    monkeypatch.setenv(variable, str(PLUGINS["llama"]))
    _, lines_of_sparq = Side("stock", BUILDS / "llama" / "bin", ["model=untied"]).run()
    assert lines_of_sparq == []


@pytest.mark.parametrize("layers", [0, 1, 99])
@pytest.mark.parametrize("host_buffers", [0, 1])
def test_a_gpu_keeps_its_weights(layers, host_buffers):
    arguments = ["model=tied", "gpu", f"gpu_layers={layers}", f"host_buffers={host_buffers}"]
    stock, sparq = (run("scenario", *arguments, **variables).log for variables in ({}, PLUGIN))
    assert "loaded sparq backend" in sparq
    assert re.findall(".* model buffer size.*", sparq) == re.findall(".* model buffer size.*", stock) != []


def test_running_out_of_memory_is_told():
    """The model has 56 MiB. With room for it once, but not for its prepared form too, it runs on ggml's kernels."""
    arguments = ["model=large", "mmap=0", "threads=1", "batch=16"]
    refused = run("scenario", *arguments, "spare_mib=30", check=False, **PLUGIN)
    assert refused.returncode == 1
    assert "sparq is out of memory" in refused.log

    left = run("scenario", *arguments, "spare_mib=100", **PLUGIN)
    assert re.search("sparq cannot prepare .*memory", left.log)
    assert row_errors(left, run("scenario", *arguments)).max() < 0.05


def test_the_weights_are_resident_once():
    stock, sparq = (float(run("runner", "model=large", **variables).stdout.split()[3]) for variables in ({}, PLUGIN))
    assert sparq < stock + 56 / 2
