"""A distribution over the vocabulary, reduced to the few numbers that GIFT needs.

The *explicit* tokens are the teacher's top k and one more: the sampled token, or the teacher's next best where the
sampled token is among the k. Every other token belongs to the *rest*. The KL's tail is the last explicit token plus
the rest. Without a teacher k is 0, and the sampled token is the only explicit one.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

# Stands for log 0. Its exponential is exactly 0, and unlike -inf it gives no NaN in products or gradients.
LOG_ZERO = -1e30


@dataclass(frozen=True)
class Compact:
    ids: Tensor  # [tokens, k + 1], distinct within a row
    actions: Tensor  # [tokens]
    # [tokens, k + 4] float64: the explicit logits z, then over the rest logsumexp(z), logsumexp(2z) / 2 and its entropy
    values: Tensor

    @property
    def rest_log_norm(self) -> Tensor:
        """[tokens] Log of the Euclidean length of softmax(z over the rest)."""
        return self.values[:, -2] - self.values[:, -3]

    @cached_property
    def log_probs(self) -> Tensor:
        """[tokens, k + 2] The explicit tokens, then the rest as a whole."""
        return self.values[:, :-2].log_softmax(-1)

    @cached_property
    def bucket_log_probs(self) -> Tensor:
        """[tokens, k + 1] The teacher's top k, then the tail as a whole."""
        return torch.cat([self.log_probs[:, :-2], self.log_probs[:, -2:].logsumexp(-1, keepdim=True)], -1)

    @cached_property
    def action_slot(self) -> Tensor:
        """[tokens, 1] Where the sampled token stands among the explicit ones."""
        return (self.ids == self.actions[:, None]).byte().argmax(-1, keepdim=True)

    @property
    def action_log_probs(self) -> Tensor:
        return self.log_probs.gather(1, self.action_slot)[:, 0]

    @property
    def entropy(self) -> Tensor:
        """[tokens] Exact, provided that the reduction was asked for it."""
        probs = self.log_probs.exp()
        return probs[:, -1] * self.values[:, -1] - (probs * self.log_probs).sum(-1)


def explicit_ids(teacher_logits: Tensor, actions: Tensor, top_k: int) -> Tensor:
    """[tokens, k + 1] With k at V - 1 the tail is one token, and the sparse KL is the full KL."""
    ranked = teacher_logits.topk(min(top_k + 1, teacher_logits.shape[1])).indices
    top, runner_up = ranked[:, :-1], ranked[:, -1]
    last = torch.where((top == actions[:, None]).any(-1), runner_up, actions)
    return torch.cat([top, last[:, None]], -1)
