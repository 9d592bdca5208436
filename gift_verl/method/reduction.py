"""The only code that touches the vocabulary: from logits to a compact distribution, and its gradient back."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gift_verl.method.compact import LOG_ZERO, Compact
from gift_verl.method.kernels import over_blocks


class Rest(NamedTuple):
    """[tokens] each. With x = (z - peak) / temperature over the tokens that are not explicit:"""

    peak: Tensor
    mass: Tensor  # sum of exp(x)
    squares: Tensor  # sum of exp(2x)
    entropy: Tensor  # of softmax(x)


@dataclass(frozen=True, kw_only=True)
class Reduction:
    """What happens to the head's raw logits, in this order: `scale`, `softcap`, `temperature`."""

    scale: float = 1.0
    softcap: float | None = None
    temperature: float = 1.0
    entropy: bool = False  # also compute the entropy, which takes one more sum
    compiled: bool = False

    def model_logits(self, raw: Tensor) -> Tensor:
        """The logits as the model itself would return them."""
        logits = raw if self.scale == 1 else raw * self.scale
        if self.softcap is None:
            return logits
        return torch.where(logits.isneginf(), logits, (logits / self.softcap).tanh() * self.softcap)

    def split_(self, logits: Tensor, ids: Tensor) -> tuple[Tensor, Rest]:
        """The raw logits at `ids`, and the sums over all others. Overwrites those entries of `logits`."""
        explicit = logits.gather(1, ids)
        put_(logits, ids, logits.new_full((), -torch.inf))
        sums = torch.cat(over_blocks(_rest_sums, logits, settings=self, compiled=self.compiled))
        return explicit, Rest(*sums.unbind(1))

    def rest_outputs(self, rest: Rest) -> tuple[Tensor, Tensor, Tensor]:
        """`Compact`'s rest_logit, rest_log_norm and rest_entropy."""
        peak, log_mass = rest.peak.double() / self.temperature, rest.mass.double().log()
        log_norm = rest.squares.double().log() / 2 - log_mass
        return (peak + log_mass).clamp_min(LOG_ZERO), log_norm.where(rest.mass != 0, 0), rest.entropy.double()

    def compact(self, ids: Tensor, actions: Tensor, raw_explicit: Tensor, *rest_outputs: Tensor) -> Compact:
        """Put the raw explicit logits and the results of `rest_outputs` together."""
        explicit = (self.model_logits(raw_explicit.double()) / self.temperature).clamp_min(LOG_ZERO)
        rest_logit, rest_log_norm, rest_entropy = rest_outputs
        return Compact(ids, actions, explicit, rest_logit, rest_log_norm, rest_entropy if self.entropy else None)

    def gradient_terms(self, rest: Rest, grad_rest_logit: Tensor, grad_entropy: Tensor) -> Tensor:
        """[tokens, 3] peak, level and slope, such that a rest logit's gradient is exp(x) (level + slope x)."""
        mass = rest.mass.clamp_min(1)  # the peak itself adds 1, so this only guards an empty rest
        level = grad_rest_logit + grad_entropy * (mass.log() - rest.entropy)
        divisor = mass * self.temperature / self.scale
        return torch.stack([rest.peak, level / divisor, -grad_entropy / divisor], -1).to(rest.peak.dtype)

    def rest_gradient_(self, logits: Tensor, terms: Tensor) -> None:
        """Replace `logits`, any range of the vocabulary, by their gradient. The caller sets the explicit entries."""
        over_blocks(_rest_gradient_, logits, terms, settings=self, compiled=self.compiled)


def put_(logits: Tensor, ids: Tensor, values: Tensor) -> Tensor:
    """As `scatter_`, which on a CPU goes through a float32 copy of all of a half-precision tensor."""
    return logits.index_put_((torch.arange(len(ids), device=ids.device)[:, None], ids), values)


def _raised(reduction: Reduction, logits: Tensor) -> Tensor:
    return reduction.model_logits(logits.to(torch.promote_types(logits.dtype, torch.float32), copy=True))


def _shifted_(reduction: Reduction, logits: Tensor, peak: Tensor) -> Tensor:
    logits.sub_(peak)
    if reduction.temperature != 1:
        logits.div_(reduction.temperature)
    return logits.clamp_min_(LOG_ZERO) if reduction.entropy else logits


def _rest_sums(reduction: Reduction, logits: Tensor) -> Tensor:
    raised = _raised(reduction, logits)
    peak = raised.amax(-1).clamp_min(LOG_ZERO)
    x = _shifted_(reduction, raised, peak[:, None])
    exp = x.exp() if reduction.entropy else x.exp_()
    mass = exp.sum(-1)
    if reduction.entropy:
        entropy = mass.clamp_min(1).log() - x.mul_(exp).sum(-1) / mass.clamp_min(1)
    else:
        entropy = torch.zeros_like(mass)
    return torch.stack([peak, mass, exp.square_().sum(-1), entropy], -1)


def _rest_gradient_(reduction: Reduction, logits: Tensor, terms: Tensor) -> None:
    peak, level, slope = terms[:, :, None].unbind(1)
    raised = _raised(reduction, logits)
    if reduction.softcap is not None:
        cap_slope = 1 - (raised / reduction.softcap).square()
        level, slope = level * cap_slope, slope * cap_slope
    x = _shifted_(reduction, raised, peak)
    logits.copy_(x.exp().mul_(x.mul_(slope).add_(level)) if reduction.entropy else x.exp_().mul_(level))


def joined(parts: list[tuple[Tensor, Rest]]) -> tuple[Tensor, Rest]:
    """The results of `Reduction.split_` on consecutive chunks of tokens, as one."""
    explicit, rests = zip(*parts, strict=True)
    return torch.cat(explicit), Rest(*map(torch.cat, zip(*rests, strict=True)))
