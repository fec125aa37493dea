"""The measures of agreement, which output gets which, and the answer that `compare` draws from them."""

import math

import numpy as np
import onnx
import pytest
from commands import node, normal
from onnxruntime_ep_sparq.agreement import Agreement, Embeddings, Logits, Scores
from onnxruntime_ep_sparq.graph import Graph
from onnxruntime_ep_sparq.outputs import Outputs
from onnxruntime_ep_sparq.verdict import Contender, verdict


def outputs_of(*nodes, measure=None):
    values = [onnx.ValueInfoProto(name=name) for each in nodes for name in each.output]
    return Outputs(Graph(onnx.helper.make_model(onnx.helper.make_graph(nodes, "test", [], values))), measure)


@pytest.mark.parametrize("kind", [Agreement, Logits, Scores, Embeddings])
def test_padding_is_ignored_and_nan_is_not(kind):
    expected, agreement = normal(1, 2, 4), kind()
    found = expected.copy()
    found[0, 1] = np.nan
    agreement.add(expected, found, np.array([[True, False]]))
    assert (agreement.remark, agreement.error(), agreement.kept()) == ("", 0, pytest.approx(1))
    agreement.add(expected, found)
    assert "NaN" in agreement.remark and agreement.figures()


@pytest.mark.parametrize("form", [lambda p: p, lambda p: np.log(p) - 100], ids=["probabilities", "logits"])
def test_logits(form):
    """The offset is GPT-2's, at which the cosine is blind."""
    agreement = Logits()
    agreement.add(form(np.array([[0.75, 0.25], [0.1, 0.9]])), form(np.array([[0.25, 0.75], [0.1, 0.9]])))
    assert agreement.figures() == {"same top choice": "50.0%", "KL divergence": f"{0.5 * math.log(3) / 2:.2g}"}


def test_scores_are_ranked_across_batches():
    agreement = Scores()
    for expected, found in zip([1.0, 2.0, 3.0, 4.0, 5.0], [20.0, 10.0, 30.0, 40.0, 50.0]):
        agreement.add(np.array([[expected]]), np.array([[found]]))
    # Spearman's formula, for two ranks that are each off by one.
    assert agreement.kept() == pytest.approx(1 - 6 * 2 / (5 * 24))
    assert list(agreement.figures()) == ["rank correlation", "largest difference"]


def test_neighbours_against_plain_loops():
    expected = normal(60, 3, 8)
    found, agreement = expected + normal(60, 3, 8, seed=1) / 2, Embeddings()
    agreement.add(expected, found)

    def nearest(tokens, query):
        vectors = [each.mean(0) / np.linalg.norm(each.mean(0)) for each in tokens]
        others = [index for index in range(60) if index != query]
        return set(sorted(others, key=lambda index: vectors[index] @ vectors[query])[-10:])

    kept = sum(len(nearest(expected, query) & nearest(found, query)) for query in range(60)) / 600
    assert agreement.kept() == pytest.approx(kept) and kept < 0.9


def test_duplicates_lose_no_neighbour():
    expected, agreement = np.repeat(normal(4, 8), 20, axis=0), Embeddings()
    agreement.add(expected, expected + 1e-4 * normal(80, 8))
    assert agreement.kept() == 1


@pytest.mark.parametrize(
    ("name", "op", "shape", "kind"),
    [
        ("logits", "MatMul", (2, 5, 100), Logits),
        ("logits", "Gemm", (2, 1), Scores),
        ("y", "Squeeze", (2,), Scores),
        ("y", "Softmax", (2, 10), Logits),
        ("y", "Gemm", (2, 1000), Logits),
        ("text_embeds", "MatMul", (2, 512), Embeddings),
        ("last_hidden_state", "Add", (2, 5, 384), Embeddings),
        ("y", "LayerNormalization", (2, 5, 384), Embeddings),
        ("y", "Conv", (2, 3, 8, 8), Agreement),
        ("y", "Sigmoid", (2, 10), Agreement),
    ],
)
def test_the_measure_fits_the_output(name, op, shape, kind):
    for measure, expected in ((None, kind), ("embedding", Embeddings)):
        outputs = outputs_of(node(op, ["x"], [name]), measure=measure)
        outputs.add({"x": normal(2, 4)}, [normal(*shape)], [normal(*shape)])
        assert type(outputs.main()[1]) is expected


def test_a_cache_is_one_row_and_not_the_main_output():
    outputs = outputs_of(node("Split", ["x"], [f"present.{i}.key" for i in range(3)]), node("Gemm", ["x"], ["logits"]))
    results = [normal(1, 2, 3, 4)] * 3 + [normal(1, 9)]
    outputs.add({}, results, results)
    assert list(outputs.named) == ["present.*.key", "logits"] and outputs.main()[0] == "logits"


@pytest.mark.parametrize(
    ("ours", "rival", "start", "end"),
    [
        ((1, 0.01), (1, 0.1), "Yes", "more accurate."),
        ((1, 0.01), (0.5, 0.1), "Perhaps", "more accurate."),
        ((1, 0.01), (0.5, 0.01), "No", "about as accurate."),
        ((1, 2), (2, 0.01), "Perhaps", "less accurate."),
        ((1, np.nan), None, "Perhaps", "NaN or infinity in different places."),
    ],
)
def test_the_answer_weighs_speed_and_accuracy(ours, rival, start, end):
    def contender(seconds, noise):
        outputs = outputs_of(node("Gemm", ["x"], ["logits"]))
        outputs.add({}, [normal(64, 10)], [normal(64, 10) + noise * normal(64, 10, seed=1)])
        return Contender("name", outputs, seconds)

    lines = verdict(3, contender(*ours), rival and contender(*rival), is_made_up=False, spread=0)
    assert lines[0].startswith(f"{start}:") and lines[-1].endswith(end), lines
