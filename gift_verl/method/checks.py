"""Argument checks for the public functions. Each error names the argument."""

import math
from collections.abc import Sequence
from fractions import Fraction
from numbers import Integral, Real

from torch import Tensor


def require_shape(shape: Sequence[int], source: str, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tuple(tensor.shape) != tuple(shape):
            raise ValueError(f"{name} has shape {list(tensor.shape)}, but {source} calls for {list(shape)}")


def require_finite(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise ValueError(f"{name} holds NaN or infinity at a valid position")


def require_positive(**numbers: float) -> None:
    for name, number in numbers.items():
        if not (isinstance(number, Real) and 0 < number < math.inf):
            raise ValueError(f"{name} must be a positive number, got {number!r}")


def require_count(**counts: int) -> None:
    for name, count in counts.items():
        if not (isinstance(count, Integral) and count >= 1):
            raise ValueError(f"{name} must be a whole number of at least 1, got {count!r}")


def require_token_vectors(name: str, vectors: Tensor) -> None:
    """For logits and hidden states."""
    if vectors.ndim not in (2, 3) or vectors.shape[-1] == 0:
        raise ValueError(f"{name} must be [tokens, size] or [batch, length, size], got {list(vectors.shape)}")
    if not vectors.is_floating_point():
        raise ValueError(f"{name} must hold floating-point numbers, got {vectors.dtype}")


def require_no_teaching(name: str, coverage: Fraction) -> None:
    if coverage:
        raise ValueError(f"{name} may be None only at coverage 0, and coverage is {coverage}")


def as_mask(name: str, mask: Tensor) -> Tensor:
    if not ((mask == 0) | (mask == 1)).all():
        raise ValueError(f"{name} must hold only booleans, or 0 and 1")
    return mask.bool()
