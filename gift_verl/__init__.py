"""GIFT: GRPO plus self-distillation on the tokens that gradient geometry picks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gift_verl.method.diagnostics import diagnostic
    from gift_verl.method.from_logits import gift_loss, gradient_geometry
    from gift_verl.method.schedule import CoverageScheduler, coverage_ratio
    from gift_verl.method.selection import exact_quota_mask
    from gift_verl.model.from_hidden import linear_gift_loss

__all__ = [
    "CoverageScheduler",
    "coverage_ratio",
    "diagnostic",
    "exact_quota_mask",
    "gift_loss",
    "gradient_geometry",
    "linear_gift_loss",
]

# Loaded on first use: every Hydra program imports this package, and torch takes seconds.
_MODULES = {
    "CoverageScheduler": "method.schedule",
    "coverage_ratio": "method.schedule",
    "diagnostic": "method.diagnostics",
    "exact_quota_mask": "method.selection",
    "gift_loss": "method.from_logits",
    "gradient_geometry": "method.from_logits",
    "linear_gift_loss": "model.from_hidden",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gift_verl' has no attribute {name!r}")
    return getattr(import_module(f"gift_verl.{_MODULES[name]}"), name)
