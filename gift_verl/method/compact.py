"""A distribution over the vocabulary, reduced to the few numbers that GIFT needs.

The *explicit* tokens are the top k and one more: the sampled token, or the next best where the sampled token is among
the k. Every other token belongs to the *rest*. A divergence's *tail* is the last explicit token plus the rest. Without
a teacher k is 0, and the sampled token is the only explicit one.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

# Stands for log 0. Its exponential is exactly 0, and unlike -inf it gives no NaN in products or gradients.
LOG_ZERO = -1e30


@dataclass(frozen=True)
class Compact:
    """One distribution for each token. The logits z are in float64, and already divided by the temperature."""

    ids: Tensor  # [tokens, k + 1] the explicit tokens, distinct within a row
    actions: Tensor  # [tokens] the sampled tokens
    explicit_logits: Tensor  # [tokens, k + 1]
    rest_logit: Tensor  # [tokens] logsumexp(z) over the rest, which is the logit of the rest as a whole
    rest_log_norm: Tensor  # [tokens] the log of the Euclidean length of softmax(z over the rest)
    rest_entropy: Tensor | None  # [tokens] the entropy of that softmax, if the reduction was asked for it

    @cached_property
    def logits(self) -> Tensor:
        """[tokens, k + 2] The explicit tokens, then the rest as a whole."""
        return torch.cat([self.explicit_logits, self.rest_logit[:, None]], dim=-1)

    @cached_property
    def log_probs(self) -> Tensor:
        """[tokens, k + 2] The explicit tokens, then the rest as a whole."""
        return self.logits.log_softmax(-1)

    @property
    def top_k(self) -> int:
        return self.ids.shape[1] - 1

    @property
    def top_log_probs(self) -> Tensor:
        """[tokens, k]"""
        return self.log_probs[:, : self.top_k]

    @property
    def tail_log_probs(self) -> Tensor:
        """[tokens, 2] The two parts of the tail: the last explicit token, and the rest."""
        return self.log_probs[:, self.top_k :]

    @cached_property
    def bucket_log_probs(self) -> Tensor:
        """[tokens, k + 1] The top k, then the tail as a whole."""
        return torch.cat([self.top_log_probs, self.tail_log_probs.logsumexp(-1, keepdim=True)], dim=-1)

    @cached_property
    def action_slot(self) -> Tensor:
        """[tokens, 1] Where the sampled token stands among the explicit ones."""
        return (self.ids == self.actions[:, None]).byte().argmax(-1, keepdim=True)

    @property
    def action_log_probs(self) -> Tensor:
        """[tokens] log p of the sampled token."""
        return self.log_probs.gather(1, self.action_slot)[:, 0]

    @property
    def entropy(self) -> Tensor:
        """[tokens] The exact entropy over the whole vocabulary."""
        if self.rest_entropy is None:
            raise ValueError(
                "The entropy was not computed. Ask for it with needs_entropy = True on your algorithm, or with "
                "Reduction(entropy=True)."
            )
        probs = self.log_probs.exp()
        rest_mass = probs[:, -1]
        return rest_mass * self.rest_entropy - (probs * self.log_probs).sum(-1)

    def detached(self) -> "Compact":
        return Compact.from_tensor(self.to_tensor().detach(), self.actions, self.rest_entropy is not None)

    def to_tensor(self) -> Tensor:
        """[tokens, columns] Everything but the actions in one tensor, which hooks and collectives can carry."""
        entropy = torch.zeros_like(self.rest_logit) if self.rest_entropy is None else self.rest_entropy
        rest = torch.stack([self.rest_logit, self.rest_log_norm, entropy], dim=-1)
        return torch.cat([rest, self.ids.double(), self.explicit_logits], dim=-1)

    @classmethod
    def from_tensor(cls, columns: Tensor, actions: Tensor, has_entropy: bool) -> "Compact":
        """Undo `to_tensor`."""
        rest, explicit = columns.tensor_split([3], dim=-1)
        rest_logit, rest_log_norm, entropy = rest.unbind(-1)
        ids, explicit_logits = explicit.chunk(2, dim=-1)
        return cls(ids.long(), actions, explicit_logits, rest_logit, rest_log_norm, entropy if has_entropy else None)


def explicit_ids(ranked: Tensor, actions: Tensor) -> Tensor:
    """[tokens, k + 1] The explicit tokens, given the k + 1 likeliest in order and the sampled ones."""
    top, runner_up = ranked[:, :-1], ranked[:, -1]
    last = torch.where((top == actions[:, None]).any(-1), runner_up, actions)
    return torch.cat([top, last[:, None]], dim=-1)
