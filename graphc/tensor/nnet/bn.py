"""Batch normalisation."""

from __future__ import annotations

from typing import Any

from graphc import scalar
from graphc.scalar.op import like
from graphc.tensor.reductions.reduction import normalize_axes, restore_axes
from graphc.tensor.shaping.views import patternbroadcast
from graphc.tensor.variable import as_tensor_variable

__all__ = ["batch_normalization", "batch_normalization_test", "batch_normalization_train"]


def batch_normalization(
    inputs: Any, gamma: Any, beta: Any, mean: Any, std: Any, mode: str = "low_mem"
) -> Any:
    """``(inputs - mean) * gamma / std + beta``."""
    if mode not in ("low_mem", "high_mem"):
        raise ValueError(f"the mode is 'low_mem' or 'high_mem', got {mode!r}")
    return (as_tensor_variable(inputs) - mean) * (as_tensor_variable(gamma) / std) + beta


def _normalized_axes(axes: Any, ndim: int, epsilon: float) -> tuple[int, ...]:
    if epsilon < 1e-5:
        raise ValueError(f"epsilon must be at least 1e-5, got {epsilon}")
    if isinstance(axes, str):
        if axes not in ("per-activation", "spatial"):
            raise ValueError(f"axes is 'per-activation', 'spatial' or a tuple, got {axes!r}")
        axes = [0, *range(2, ndim)] if axes == "spatial" else [0]
    return normalize_axes(axes, ndim)


def _aligned(parameter: Any, axes: tuple[int, ...], ndim: int) -> Any:
    """A parameter may have the input's rank, or leave out the normalised axes."""
    parameter = as_tensor_variable(parameter)
    if parameter.ndim == ndim:
        pattern = [flag or axis in axes for axis, flag in enumerate(parameter.broadcastable)]
        return patternbroadcast(parameter, pattern)
    if parameter.ndim != ndim - len(axes):
        raise ValueError(f"a parameter needs {ndim} or {ndim - len(axes)} dimensions")
    return restore_axes(parameter, axes)


def batch_normalization_train(
    inputs: Any,
    gamma: Any,
    beta: Any,
    axes: Any = "per-activation",
    epsilon: float = 1e-4,
    running_average_factor: Any = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Any, ...]:
    """Return the output, the mean, the inverse deviation, and any new running mean and variance."""
    if (running_mean is None) != (running_var is None):
        raise ValueError("give both running_mean and running_var, or neither")
    x, gamma = as_tensor_variable(inputs), as_tensor_variable(gamma)
    axes = _normalized_axes(axes, x.ndim, epsilon)
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    variance = scalar.sqr(centred).mean(axes, keepdims=True)
    inverse = scalar.inv(scalar.sqrt(variance + like(variance, epsilon)))
    output = centred * (_aligned(gamma, axes, x.ndim) * inverse) + _aligned(beta, axes, x.ndim)

    def like_gamma(statistic: Any) -> Any:
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        return statistic if gamma.ndim == x.ndim else statistic.dimshuffle(kept)

    def blended(running: Any, statistic: Any) -> Any:
        running = as_tensor_variable(running)
        factor = as_tensor_variable(running_average_factor).astype(statistic.dtype)
        new = _aligned(running, axes, x.ndim) * (1 - factor) + statistic * factor
        return patternbroadcast(like_gamma(new), running.broadcastable)

    results = (output, like_gamma(mean), like_gamma(inverse))
    if running_mean is None:
        return results
    count = (x.size // mean.size).astype(mean.dtype)
    unbiased = variance * (count / (count - 1))
    return (*results, blended(running_mean, mean), blended(running_var, unbiased))


def batch_normalization_test(
    inputs: Any,
    gamma: Any,
    beta: Any,
    mean: Any,
    var: Any,
    axes: Any = "per-activation",
    epsilon: float = 1e-4,
) -> Any:
    """Normalise by a given mean and variance."""
    x = as_tensor_variable(inputs)
    axes = _normalized_axes(axes, x.ndim, epsilon)
    gamma, beta, mean, var = (_aligned(p, axes, x.ndim) for p in (gamma, beta, mean, var))
    return batch_normalization(x, gamma, beta, mean, scalar.sqrt(var + like(var, epsilon)))
