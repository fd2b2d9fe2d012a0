"""Cross-entropies, and the two-level softmax."""

from __future__ import annotations

from typing import Any

from graphc import scalar
from graphc.tensor.creation.ranges import positions
from graphc.tensor.extra_ops import Unique
from graphc.tensor.nnet.blocksparse import sparse_block_dot
from graphc.tensor.products.contraction import dot, tensordot
from graphc.tensor.reductions.softmax import softmax
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.variable import as_tensor_variable


def binary_crossentropy(output: Any, target: Any) -> Any:
    """The cross-entropy of each probability in ``output`` against its target."""
    output, target = as_tensor_variable(output), as_tensor_variable(target)
    return -(target * scalar.log(output) + (1.0 - target) * scalar.log(1.0 - output))


def sigmoid_binary_crossentropy(output: Any, target: Any) -> Any:
    """``binary_crossentropy(sigmoid(output), target)``, without overflow."""
    output, target = as_tensor_variable(output), as_tensor_variable(target)
    return target * scalar.softplus(-output) + (1 - target) * scalar.softplus(output)


def categorical_crossentropy(coding_dist: Any, true_dist: Any) -> Any:
    """The cross-entropy of each row, against a row of probabilities or one integer label."""
    coding, true = as_tensor_variable(coding_dist), as_tensor_variable(true_dist)
    if true.ndim == coding.ndim:
        return -(true * scalar.log(coding)).sum(-1)
    if (coding.ndim, true.ndim) != (2, 1):
        raise TypeError(f"expected a matrix and a vector of labels, got {coding.type}, {true.type}")
    return -scalar.log(coding[positions(size_at(coding, 0)), true])


crossentropy_categorical_1hot = categorical_crossentropy


def crossentropy_softmax_1hot(x: Any, y_idx: Any) -> tuple[Any, Any]:
    """The cross-entropies of ``softmax(x)`` against labels, and that softmax."""
    probabilities = softmax(x)
    return categorical_crossentropy(probabilities, y_idx), probabilities


def crossentropy_softmax_1hot_with_bias(x: Any, b: Any, y_idx: Any) -> tuple[Any, Any]:
    """``crossentropy_softmax_1hot`` of ``x + b``."""
    return crossentropy_softmax_1hot(as_tensor_variable(x) + b, y_idx)


def h_softmax(
    x: Any,
    batch_size: Any,
    n_outputs: int,
    n_classes: int,
    n_outputs_per_class: int,
    W1: Any,
    b1: Any,
    W2: Any,
    b2: Any,
    target: Any = None,
) -> Any:
    """A softmax over classes times one within each: all probabilities, or only the targets'."""
    x = as_tensor_variable(x)
    of_class = softmax(dot(x, W1) + b1)
    if target is None:
        within = softmax(tensordot(x, W2, (1, 1)) + b2, axis=2)
        return (of_class[:, :, None] * within).flatten(2)[:, :n_outputs]
    target, rows = as_tensor_variable(target).flatten(), positions(size_at(x, 0))
    group, member = target // n_outputs_per_class, target % n_outputs_per_class
    picks = group[:, None]
    scores = sparse_block_dot(as_tensor_variable(W2)[None], x[:, None], picks * 0, b2, picks)
    return of_class[rows, group] * softmax(scores[:, 0])[rows, member]


def softmax_with_bias(x: Any, b: Any) -> Any:
    """``softmax(x + b)``."""
    return softmax(as_tensor_variable(x) + b)


def confusion_matrix(actual: Any, pred: Any) -> list[Any]:
    """Count each pair of a true and a predicted label; also return the labels, in order."""
    labels = Unique()(join(0, actual, pred))
    rows, columns = (scalar.eq(x[:, None], labels).astype("int64") for x in (actual, pred))
    return [dot(rows.T, columns), labels]
