"""Chooses one layer's zeros and corrects its other weights.

First a ridge fit makes the layer give the dense model's outputs from the inputs that the pruned layers before it
give. Then the weights of least second-order cost go, input by input, and the later inputs make up for each loss
through the inverse of the inputs' covariance, as in SparseGPT (Frantar and Alistarh, 2023). That leaves the
earlier inputs no say, so last, all the remaining weights are fitted again together.

The covariance grows with the square of the depth, so a deep layer is pruned in blocks of its inputs. Each block's ridge
fit also makes up for what the blocks before it have lost.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from .graph import Array

# Each output loses the same share of every run of this many inputs, which is what sparq's windows hold best.
WINDOW = 128
# The ridge, as a share of the inputs' mean variance. It grows where there are few rows for each weight to fit.
DAMPING = 0.01
SCARCITY_DAMPING = 0.1
REFIT_STEPS = 16
# The most inputs that are fitted together. The solver holds about 41 bytes for each pair of them, which is 390 MB.
LARGEST_BLOCK = 24 * WINDOW

# Gives each batch's [rows, depth] inputs, and what their products with the original weights lack of the wanted ones.
Batches = Callable[[], Iterable[tuple[Array, Array]]]


class Moments:
    """Sums over a layer's rows of its inputs, and of the errors that the pruning so far leaves in its outputs."""

    def __init__(self, depth: int, outputs: int) -> None:
        self.rows = 0
        self.inputs, self.errors = np.zeros(depth), np.zeros(outputs)
        self.gram, self.cross = np.zeros((depth, depth)), np.zeros((depth, outputs))
        # Inputs are summed relative to this, so that a large mean does not swamp the variance in f32.
        self.origin = np.zeros(depth, np.float32)

    def add(self, inputs: Array, errors: Array) -> None:
        if self.rows == 0 and len(inputs):
            self.origin = inputs.mean(0)
        inputs = inputs - self.origin
        self.rows += len(inputs)
        self.inputs += inputs.sum(0)
        self.errors += errors.sum(0)
        self.gram += inputs.T @ inputs
        self.cross += inputs.T @ errors

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.gram).all() and np.isfinite(self.cross).all())


def prune_weights(weights: Array, batches: Batches, zeros: float, has_bias: bool) -> tuple[Array, Array, int]:
    """The pruned [depth, outputs] weights, what to add to the bias, and the number of rows that they were fitted to."""
    depth, outputs = weights.shape
    size = WINDOW * math.ceil(depth / math.ceil(depth / LARGEST_BLOCK) / WINDOW)
    pruned = weights.copy()
    for start in range(0, depth, size):
        block = slice(start, start + size)
        lost = weights[:start] - pruned[:start]
        moments = Moments(len(weights[block]), outputs)
        with np.errstate(over="ignore", invalid="ignore"):
            for inputs, errors in batches():
                moments.add(inputs[:, block], errors + inputs[:, :start] @ lost)
        if not moments.is_finite():
            raise ValueError("its inputs or weights are NaN, infinite or too large on these samples")
        # The errors hold all that the earlier blocks lost, so the last block's shift is that of the whole layer.
        pruned[block], shift = _prune_block(weights[block], moments, zeros, has_bias)
    return pruned, shift, moments.rows


def _prune_block(weights: Array, moments: Moments, zeros: float, has_bias: bool) -> tuple[Array, Array]:
    depth, rows = len(weights), max(moments.rows, 1)
    offset, mean_error = moments.inputs / rows, moments.errors / rows
    mean = moments.origin + offset
    covariance = moments.gram / rows - np.outer(offset, offset)
    cross = moments.cross / rows - np.outer(offset, mean_error)
    if not has_bias:  # Then the weights must get the means right too.
        covariance += np.outer(mean, mean)
        cross += np.outer(mean, mean_error)
    variance = max(np.trace(covariance) / depth, 1e-9 * (mean @ mean) / depth) or 1.0
    covariance[np.diag_indices(depth)] += variance * (DAMPING + SCARCITY_DAMPING * depth / rows)
    inverse = np.linalg.inv(covariance)
    fitted = weights + inverse @ cross
    pruned = _eliminate(fitted.copy(), weights == 0, np.linalg.cholesky(inverse), zeros)
    pruned = _refit(*(each.astype(np.float32) for each in (pruned, fitted, covariance / variance)))
    return pruned, mean_error + mean @ (weights - pruned)


def _eliminate(weights: Array, were_zero: Array, factor: Array, zeros: float) -> Array:
    """Column i of `factor`, the inverse covariance's Cholesky factor, spreads a change at input i over the later ones."""
    for start in range(0, len(weights), WINDOW):
        span = slice(start, start + WINDOW)
        window, local = weights[span], factor[span, span]
        doomed = were_zero[span].copy()
        cost = np.where(doomed, -1, np.abs(window) / np.diag(local)[:, None])
        count = min(round(zeros * len(window)), len(window) - 1)
        np.put_along_axis(doomed, np.argpartition(cost, count, axis=0)[:count], True, axis=0)
        losses = np.zeros_like(window)
        for i in range(len(window)):
            row = window[i] - local[i, :i] @ losses[:i]
            losses[i] = row * doomed[i] / local[i, i]
            window[i] = np.where(doomed[i], 0, row)
        weights[span.stop :] -= factor[span.stop :, span] @ losses
    return weights


def _refit(weights: Array, target: Array, covariance: Array) -> Array:
    """Moves the nonzero weights so that their outputs near those of `target`, by conjugate gradients for each output."""

    def ratio(a: Array, b: Array) -> Array:
        return np.asarray(np.divide(a, b, out=np.zeros_like(a), where=b > 0))

    kept, diagonal = weights != 0, np.diag(covariance)[:, None]
    residual = kept * (covariance @ (target - weights))
    direction, previous = np.zeros_like(weights), np.zeros_like(weights[0])
    for _ in range(REFIT_STEPS):
        scaled = residual / diagonal
        size = (residual * scaled).sum(0)
        direction = scaled + ratio(size, previous) * direction
        change = kept * (covariance @ direction)
        step = ratio(size, (direction * change).sum(0))
        weights += step * direction
        residual -= step * change
        previous = size
    return weights
