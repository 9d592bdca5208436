"""A numerical check of one GIFT update on random logits. It says nothing about what a model learns."""

import math
from fractions import Fraction
from typing import TypedDict

import torch
from torch import Tensor

from gift_verl.method.checks import require_count, require_positive
from gift_verl.method.dense import dense_gradients, expanded
from gift_verl.method.from_logits import compact_pair, gift_loss
from gift_verl.method.geometry import rl_gradient, teacher_gradient
from gift_verl.method.policy import Grpo
from gift_verl.method.schedule import exact_coverage


class Diagnosis(TypedDict):
    seed: int
    device: str
    diagnostic_only: bool
    loss: float
    gradient_norm: float
    parameter_change: float
    valid_tokens: int
    eligible_tokens: int
    selected_tokens: int
    rl_gradient_error: float
    teacher_gradient_error: float
    checks: dict[str, bool]
    passed: bool


def diagnostic(
    seed: int,
    device: str = "cpu",
    *,
    responses: int = 8,
    length: int = 32,
    vocab: int = 1024,
    top_k: int = 100,
    coverage: Fraction | float = 0.5,
    learning_rate: float = 0.1,
    tolerance: float = 1e-5,
) -> Diagnosis:
    """Sample from a frozen copy of trainable logits, take one SGD step on the GIFT loss, and check what happened.

    Args:
        seed: Fixes the random logits, lengths and advantages.
        device: Where to compute, such as "cpu" or "cuda".
        responses, length, vocab: The shape of the logits.
        top_k, coverage: As in `gift_loss`.
        learning_rate: Of the SGD step.
        tolerance: How far r and d may be from dense float64 autograd, relative to their lengths.
    """
    require_count(responses=responses, length=length, vocab=vocab)
    require_positive(learning_rate=learning_rate, tolerance=tolerance)
    generator = torch.Generator().manual_seed(seed)  # on the CPU, so that every device gets the same problem
    shape = (responses, length, vocab)
    start = 3 * torch.randn(shape, generator=generator)
    privileged = start + torch.randn(shape, generator=generator)
    actions = torch.multinomial(start.softmax(-1).flatten(0, 1), 1, generator=generator).view(shape[:2]).to(device)
    lengths = torch.randint(length // 2 + 1, length + 1, (responses, 1), generator=generator)
    valid = (torch.arange(length) < lengths).to(device)
    advantages = torch.randn(responses, 1, generator=generator).expand(-1, length).to(device)

    # All three could take a gradient and are in the optimiser, so only the loss can keep the last two frozen.
    student, old_policy, teacher = (
        logits.to(device, copy=True).requires_grad_() for logits in (start, start, privileged)
    )
    optimizer = torch.optim.SGD([student, old_policy, teacher], lr=learning_rate)
    old_log_probs = old_policy.log_softmax(-1).gather(-1, actions[..., None])[..., 0]
    inputs = (student, teacher, actions, old_log_probs, advantages)
    result = gift_loss(*inputs, valid, coverage=coverage, top_k=top_k)
    rl_error, teacher_error = _autograd_errors(*(tensor.detach()[valid] for tensor in inputs), top_k=top_k)
    result.loss.backward()
    optimizer.step()

    assert student.grad is not None
    gradient_norm, change = student.grad.norm().item(), (student.detach().cpu() - start).norm().item()
    counts = {"valid": valid, "eligible": result.geometry.eligible, "selected": result.mask}
    tokens = {name: int(mask.sum()) for name, mask in counts.items()}
    quota = min(math.floor(exact_coverage(coverage) * tokens["valid"]), tokens["eligible"])
    checks = {
        "gradient_is_finite_and_nonzero": 0 < gradient_norm < math.inf,
        "parameters_moved": change > 0,
        "padding_has_no_gradient": not student.grad[~valid].any(),
        "quota_is_exact": tokens["selected"] == quota,
        "rl_gradient_matches_autograd": rl_error <= tolerance,
        "teacher_gradient_matches_autograd": teacher_error <= tolerance,
        "teacher_stayed_frozen": teacher.grad is None and torch.equal(teacher.cpu(), privileged),
        "old_policy_stayed_frozen": old_policy.grad is None and torch.equal(old_policy.cpu(), start),
    }
    return {
        "seed": seed,
        "device": str(device),
        "diagnostic_only": True,
        "loss": result.loss.item(),
        "gradient_norm": gradient_norm,
        "parameter_change": change,
        "valid_tokens": tokens["valid"],
        "eligible_tokens": tokens["eligible"],
        "selected_tokens": tokens["selected"],
        "rl_gradient_error": rl_error,
        "teacher_gradient_error": teacher_error,
        "checks": checks,
        "passed": all(checks.values()),
    }


def _autograd_errors(*inputs: Tensor, top_k: int) -> list[float]:
    """For r and d: the largest distance of one token's vector from dense float64 autograd, relative to its length."""
    student_logits, teacher_logits, actions, old_log_probs, advantages = inputs
    weights = torch.ones_like(advantages)
    student, teacher = compact_pair(student_logits, teacher_logits, actions, top_k)
    grpo = Grpo(
        valid=weights.bool(), advantages=advantages, old_log_probs=old_log_probs, weights=weights, total_valid_tokens=1
    )
    scale = grpo.rl_scale(student.action_log_probs)
    ours = (rl_gradient(student, scale), teacher_gradient(student, teacher, weights))
    dense = dense_gradients(student_logits, teacher_logits, actions, old_log_probs, advantages, weights, top_k)
    return [
        ((expanded(vector, student, student_logits) - exact).norm(dim=-1) / exact.norm(dim=-1)).max().item()
        for vector, exact in zip(ours, dense, strict=True)
    ]
