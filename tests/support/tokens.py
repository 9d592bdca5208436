"""Inputs for the public loss functions."""

import torch

from gift_verl import gift_loss, linear_gift_loss

ARGUMENTS = ("student_logits", "teacher_logits", "actions", "old_log_probs", "advantages", "valid")


def through_logits(student_logits, teacher_logits, *args, **kwargs):
    return gift_loss(student_logits, teacher_logits, *args, **kwargs)


def through_hidden(student_logits, teacher_logits, *args, **kwargs):
    """With an identity head, hidden states are logits."""
    identity = torch.eye(student_logits.shape[-1], dtype=student_logits.dtype, device=student_logits.device)
    return linear_gift_loss(student_logits, teacher_logits, identity, *args, **kwargs)


ENTRY_POINTS = [through_logits, through_hidden]


def problem(seed=0, tokens=24, vocab=50, scale=2.0, device="cpu"):
    """The six arguments by name. Tokens are sampled from the student, and some ratios fall outside the clip range."""
    generator = torch.Generator().manual_seed(seed)
    student = scale * torch.randn(tokens, vocab, generator=generator)
    teacher = student + torch.randn(tokens, vocab, generator=generator)
    actions = torch.multinomial(student.softmax(-1), 1, generator=generator)[:, 0]
    old = student.log_softmax(-1).gather(1, actions[:, None])[:, 0] + 0.2 * torch.randn(tokens, generator=generator)
    values = (student, teacher, actions, old, torch.randn(tokens, generator=generator), torch.ones(tokens).bool())
    inputs = {name: value.to(device) for name, value in zip(ARGUMENTS, values, strict=True)}
    inputs["student_logits"].requires_grad_()
    return inputs


def gradient(result, leaf):
    return torch.autograd.grad(result.loss, leaf)[0]
