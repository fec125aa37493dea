"""`sparq-onnx prune`: prunes a model's layers in turn, without training."""

import copy
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from . import files
from .agreement import Agreement, agreement_table
from .errors import CommandError, explained
from .graph import Array, Graph
from .layers import Layer, find_layers
from .runtime import stock_session
from .samples import Feed, Samples, read_samples, token_mask
from .segments import Pass
from .signature import required_inputs
from .solver import Moments, prune_weights

LEAST_SAMPLES = 8
HELD_OUT_SHARE = 1 / 8
MOST_HELD_OUT = 128
# A batch holds about this many elements of the largest input: 32 short texts, or one image.
BATCH_ELEMENTS = 2**16
LARGEST_BATCH = 32


def prune(path: Path, output: Path, zeros: float, inputs: Path, threads: int) -> None:
    model = files.read_structure(path)
    files.check_output(output, [path, inputs, *files.external_files(model, path)])
    files.read_external_weights(model, path)
    with explained(f"ONNX Runtime cannot load {path}"):
        original = stock_session(path, threads)
    graph = Graph(copy.deepcopy(model))
    layers, left = find_layers(graph)
    if not layers:
        why = "".join(f"; {name} is left because {reason}" for name, reason in list(left.items())[:1])
        raise CommandError(
            f"{path} has no MatMul, Gemm or Conv with f32 weights to prune (prune before quantizing){why}"
        )
    fitted, held_out, count = _split(read_samples(inputs, required_inputs(model)), inputs)

    with explained(f"ONNX Runtime cannot run {path} on {inputs}"):
        original.run(None, held_out[0])
        scarce = _prune_layers(Graph(model), graph, layers, fitted, zeros, threads)
        counts = [(np.count_nonzero(weights == 0), weights.size) for weights in (each.weights() for each in layers)]
        pruned = graph.finish()
        outputs = _agreement(original, pruned, held_out, threads)
    files.write(pruned, output)

    for name, reason in left.items():
        print(f"Left {name}: {reason}.")
    if scarce:
        print(f"{scarce} of the layers saw fewer rows than they have inputs. More samples would fit them better.")
    removed, total = map(sum, zip(*counts))
    print(f"Wrote {output}: {removed / total:.1%} zeros in the {total:,} weights of {len(layers)} layers.")
    print(f"Agreement with the original on {count} held-out samples:\n{agreement_table(outputs)}")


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
        moments = Moments(*weights.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            for wanted, found, mask in zip(passes[0].compute(names), passes[1].compute(names), masks):
                moments.add(*_rows(layer, weights, wanted, found, residual, mask))
        if not moments.is_finite():
            raise CommandError(f"the inputs or weights of {layer.name} are NaN, infinite or too large on these samples")
        layer.update(*prune_weights(weights, moments, zeros, layer.bias is not None))
        unpruned.remove(graph.producer[layer.node.output[0]])
        scarce += moments.rows < len(weights)
        depth, outputs = weights.shape
        _progress(f"[{number}/{len(layers)}, {time.monotonic() - start:.0f} s] {layer.name}: {depth} x {outputs}")
    return scarce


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


def _agreement(original: Any, pruned: onnx.ModelProto, batches: list[Feed], threads: int) -> dict[str, Agreement]:
    session = stock_session(pruned.SerializeToString(), threads)
    outputs = {output.name: Agreement() for output in original.get_outputs()}
    for batch in batches:
        for agreement, expected, found in zip(outputs.values(), original.run(None, batch), session.run(None, batch)):
            agreement.add(expected, found, token_mask(batch))
    return outputs


def _progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
