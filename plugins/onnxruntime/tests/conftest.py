"""Fixtures that run a model with and without the provider, and read the provider's report."""

import gc
import itertools
import json
import re

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_sparq
import pytest
from graphs import SAME, Graph

RUNTIME = tuple(map(int, re.findall(r"\d+", ort.__version__)[:3]))


class Report(list):
    """The layers that the provider saw."""

    @property
    def taken(self):
        return [layer for layer in self if layer["taken"]]

    @property
    def fused(self):
        return {op for layer in self.taken for op in layer["fused"]}

    def expect(self, taken=0, left=0):
        assert (len(self.taken), len(self) - len(self.taken)) == (taken, left), self
        assert all(layer["runs"] > 0 for layer in self.taken), self
        assert all(layer["taken"] or layer["reason"] for layer in self), self
        return self


class Providers:
    """Makes sessions, on one thread unless told otherwise, from a model or its path."""

    def __init__(self, folder):
        self.reports = (folder / f"report{i}.jsonl" for i in itertools.count())
        # A session does not keep its added initializers alive.
        self.initializers = []

    def _arguments(self, model, threads=1, config=None, initializers=None):
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        for entry in {"session.intra_op.allow_spinning": "0", **(config or {})}.items():
            options.add_session_config_entry(*entry)
        for name, array in (initializers or {}).items():
            self.initializers.append(ort.OrtValue.ortvalue_from_numpy(array))
            options.add_initializer(name, self.initializers[-1])
        return model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model), options

    def stock(self, model, config=None, initializers=None):
        return ort.InferenceSession(
            *self._arguments(model, 1, config, initializers), providers=["CPUExecutionProvider"]
        )

    def sparq(self, model, pool=1, config=None, initializers=None, **options):
        """Claims every layer that it can, unless `claim` is given. None leaves an option at its default."""
        options = {key: str(value) for key, value in {"claim": "all", **options}.items() if value is not None}
        session = onnxruntime_ep_sparq.session(*self._arguments(model, pool, config, initializers), **options)
        session.disable_fallback()
        return session

    def run(self, model, feeds, **options):
        """The provider's outputs for each of the feeds, and its report."""
        path = next(self.reports)
        session = self.sparq(model, report=path, **options)
        results = [session.run(None, feed) for feed in feeds]
        del session
        if not path.exists():
            gc.collect()
        return results, Report(json.loads(line) for line in path.read_text("utf-8").splitlines())

    @staticmethod
    def agree(actual, expected, tolerance=SAME):
        """Floats are within a share of the largest value, sums are equal, and few 8-bit values are one step off."""
        for ours, theirs in zip(actual, expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if theirs.dtype.kind == "f":
                largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)
            elif theirs.dtype.itemsize == 1:
                steps = np.abs(ours.astype(int) - theirs)
                assert steps.max(initial=0) <= 1
                assert np.count_nonzero(steps) <= 1 + steps.size // 100
            else:
                np.testing.assert_array_equal(ours, theirs)

    def compare(self, model, feeds, tolerance=SAME, config=None, initializers=None, **options):
        """Checks that both providers agree on each of the feeds, and returns the report."""
        stock = self.stock(model, config, initializers)
        expected = [stock.run(None, feed) for feed in feeds]
        results, report = self.run(model, feeds, config=config, initializers=initializers, **options)
        for ours, theirs in zip(results, expected, strict=True):
            self.agree(ours, theirs, tolerance)
        return report

    def compare_in_place(self, model, feed):
        """Checks a run whose only output is bound to the memory of its only input."""
        [(name, value)] = feed.items()
        session, state = self.sparq(model), ort.OrtValue.ortvalue_from_numpy(value.copy())
        binding = session.io_binding()
        binding.bind_ortvalue_input(name, state)
        binding.bind_ortvalue_output(model.graph.output[0].name, state)
        session.run_with_iobinding(binding)
        self.agree([state.numpy()], self.stock(model).run(None, feed))


@pytest.fixture
def g():
    return Graph()


@pytest.fixture
def providers(tmp_path):
    return Providers(tmp_path)


@pytest.fixture
def check(providers):
    """Compares the providers on a graph's outputs. Each of `feeds` is one run, and replaces some of the graph's own."""

    def compare(g, *outputs, feeds=({},), **options):
        return providers.compare(g.model(*outputs), [g.feeds | feed for feed in feeds], **options)

    return compare
