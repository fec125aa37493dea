"""`sparq-onnx prune`: prunes a model's layers in turn, without training."""

import copy
import math
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import files
from .agreement import Embeddings, agreement_table
from .console import counted, note, say
from .errors import CommandError, explained
from .graph import Array, Graph
from .layers import Layer, find_layers
from .outputs import Outputs
from .runtime import stock_session
from .samples import Feed, Samples, read_samples, token_mask
from .segments import Pass
from .signature import required_inputs
from .skipped import overridable_weights, skipped_table, skipped_weights
from .solver import prune_weights

LEAST_SAMPLES = 8
HELD_OUT_SHARE = 1 / 8
MOST_HELD_OUT = 128
# The held-out samples search for their neighbours among this many, if the model gives embeddings.
MOST_SEARCHED = 1000
# A batch holds about this many elements of the largest input: 32 short texts, or one image.
BATCH_ELEMENTS = 2**16
LARGEST_BATCH = 32


def prune(
    path: Path,
    output: Path,
    zeros: float,
    inputs: Path,
    threads: int = 0,
    may_replace: bool = False,
    measure: str | None = None,
) -> None:
    model = files.read_structure(path)
    sources = [path, inputs, *files.external_files(model, path)]
    files.check_output(output, sources, may_replace)
    files.read_external_weights(model, path)
    with explained(f"ONNX Runtime cannot load {path}"):
        original = stock_session(path, threads)
    dense, graph = Graph(model), Graph(copy.deepcopy(model))
    layers, left = find_layers(graph)
    skipped = skipped_weights(graph, layers, left)
    if not layers:
        why = "".join(f"; {name} is skipped because {reason}" for name, _, reason in skipped[-1:])
        raise CommandError(
            f"{path} has no MatMul, Gemm or Conv with f32 weights to prune (prune before quantizing){why}"
        )
    fitted, held_out, count = _split(read_samples(inputs, required_inputs(model)), inputs)

    with explained(f"ONNX Runtime cannot run {path} on {inputs}"):
        original.run(None, held_out[0])
        scarce = _prune_layers(dense, graph, layers, fitted, zeros, threads)
        counts = [(np.count_nonzero(weights == 0), weights.size) for weights in (each.weights() for each in layers)]
        overridable = overridable_weights(graph, layers)
        pruned = graph.finish()
        outputs = Outputs(dense, measure)
        searched = _measure(outputs, original, stock_session(pruned.SerializeToString(), threads), held_out, fitted)
    # The file may have appeared in the minutes since the first check.
    files.check_output(output, sources, may_replace)
    files.write(pruned, output)

    removed, total = map(sum, zip(*counts))
    among = f", whose neighbours are sought among {searched:,}" if searched else ""
    say(
        *skipped_table(skipped),
        f"Wrote {output}: {removed / total:.1%} zeros in the {total:,} weights of {counted(len(layers), 'layer')}.",
        f"Agreement with the original on {counted(count, 'held-out sample')}{among}:",
        *agreement_table(list(outputs.named.items())),
    )
    if scarce:
        say("", f"{scarce} of the layers saw fewer rows than they have inputs. More samples would fit them better.")
    if overridable:
        say(
            "",
            "The plug-in will not take the layers of these weights, because they are also inputs of the graph.",
            "Remove them from its inputs, or export the model with keep_initializers_as_inputs=False.",
            *(f"  {name}" for name in overridable),
        )


def _split(samples: Samples, path: Path) -> tuple[list[Feed], list[Feed], int]:
    """The batches to fit, those held out, and the samples in those. Files are often sorted, so this shuffles."""
    unit = samples.fixed_batch or 1
    least = max(LEAST_SAMPLES, 2 * unit)
    if samples.count < least:
        raise CommandError(
            f"too few samples: {path} has {samples.count}; pruning needs {least}, and some hundreds are best"
        )
    largest = max(array[0].size for array in samples.batched.values())
    size = samples.fixed_batch or min(LARGEST_BATCH, math.ceil(BATCH_ELEMENTS / max(largest, 1)))
    order = np.random.default_rng(0).permutation(samples.count)[: samples.count // unit * unit].tolist()
    cut = max(1, int(min(samples.count * HELD_OUT_SHARE, MOST_HELD_OUT)) // unit) * unit

    def batches(indices: list[int]) -> list[Feed]:
        return [samples.feed(indices[start : start + size]) for start in range(0, len(indices), size)]

    return batches(order[cut:]), batches(order[:cut]), cut


def _prune_layers(
    dense: Graph, graph: Graph, layers: list[Layer], batches: list[Feed], zeros: float, threads: int
) -> int:
    """Prunes `layers` of `graph`, which starts as a copy of `dense`. Returns how many were short of rows."""
    passes = Pass(dense, batches, threads), Pass(graph, batches, threads)
    masks = [token_mask(batch) for batch in batches]
    unpruned = {graph.producer[layer.node.output[0]] for layer in layers}
    scarce, start = 0, time.monotonic()
    for number, layer in enumerate(layers, 1):
        # The layer can make up for the error in its residual too, once that is final.
        residual = layer.residual if layer.residual and unpruned.isdisjoint(graph.ancestors([layer.residual])) else None
        names = [layer.input, residual] if residual else [layer.input]
        weights = layer.weights()
        depth, outputs = weights.shape
        values = list(zip(passes[0].compute(names), passes[1].compute(names), masks))
        with explained(f"cannot prune {layer.name}, of {depth} x {outputs} weights"):
            all_rows = partial(_all_rows, layer, weights, residual, values)
            pruned, shift, rows = prune_weights(weights, all_rows, zeros, layer.bias is not None)
            layer.update(pruned, shift)
        del values, all_rows  # The next layer's inputs need their memory.
        unpruned.remove(graph.producer[layer.node.output[0]])
        scarce += rows < depth
        note(f"[{number}/{len(layers)}, {time.monotonic() - start:.0f} s] {layer.name}: {depth} x {outputs}")
    return scarce


def _all_rows(
    layer: Layer, weights: Array, residual: str | None, values: list[tuple[Feed, Feed, Array | None]]
) -> Iterator[tuple[Array, Array]]:
    return (_rows(layer, weights, wanted, found, residual, mask) for wanted, found, mask in values)


def _rows(
    layer: Layer, weights: Array, wanted: Feed, found: Feed, residual: str | None, mask: Array | None
) -> tuple[Array, Array]:
    """A batch's rows of input to the layer, and what its products lack of the dense model's. Padding is left out."""
    patches, dense = layer.patches(found[layer.input]), layer.patches(wanted[layer.input])
    places = patches.shape[:-1]
    keep = _real_rows(places, mask)
    inputs = patches.reshape(-1, len(weights))[keep]
    if dense.shape != patches.shape:  # Shapes that depend on the data leave no rows to pair up.
        return inputs, np.zeros((len(inputs), weights.shape[1]), np.float32)
    errors = (dense.reshape(-1, len(weights))[keep] - inputs) @ weights
    if residual and wanted[residual].shape == found[residual].shape:
        drift = layer.outputs_last(wanted[residual] - found[residual])
        if drift.shape == (*places, weights.shape[1]):
            errors += drift.reshape(-1, weights.shape[1])[keep] / layer.gain
    return inputs, errors


def _real_rows(places: tuple[int, ...], mask: Array | None) -> Array | slice:
    if mask is not None and not mask.all():
        if places in (mask.shape, (mask.size,)):
            return mask.ravel()
        if places == mask.T.shape:
            return mask.T.ravel()
    return slice(None)


def _measure(outputs: Outputs, original: Any, pruned: Any, held_out: list[Feed], fitted: list[Feed]) -> int:
    """Fills `outputs` from the held-out samples. Returns the number of samples that they searched, if they did."""
    for batch in held_out:
        outputs.add(batch, original.run(None, batch), pruned.run(None, batch))
    # A search of a few samples loses few neighbours, so the fitted ones are there to be found too.
    searches = {name: each for name, each in outputs.named.items() if isinstance(each, Embeddings) and each.pairs}
    for each in searches.values():
        each.queries = len(each.pairs)
    names = list(searches)
    for batch in fitted:
        if all(len(each.pairs) >= MOST_SEARCHED for each in searches.values()):
            break
        for each, expected, found in zip(searches.values(), original.run(names, batch), pruned.run(names, batch)):
            each.add(expected, found, token_mask(batch))
    return max((len(each.pairs) for each in searches.values()), default=0)
