"""The only code that touches the vocabulary: logits -> compact values, and its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from gift_verl.method.compact import LOG_ZERO

# Uncompiled reductions take several passes, so on a CPU they work on as many logits as stay in the cache.
CPU_BLOCK_LOGITS = 2**20


class Rest(NamedTuple):
    """[tokens] each. With x = (z - peak) / temperature over the tokens that are not explicit:"""

    peak: Tensor
    mass: Tensor  # sum of exp(x)
    squares: Tensor  # sum of exp(2x)
    entropy: Tensor  # of softmax(x)


@dataclass(frozen=True, kw_only=True)
class Reduction:
    temperature: float = 1.0
    softcap: float | None = None
    entropy: bool = False
    compiled: bool = False

    def capped(self, logits: Tensor) -> Tensor:
        if self.softcap is None:
            return logits
        return torch.where(logits.isneginf(), logits, (logits / self.softcap).tanh() * self.softcap)

    def split_(self, logits: Tensor, ids: Tensor) -> tuple[Tensor, Rest]:
        """The explicit logits and the sums over the others. Overwrites `logits` [tokens, vocabulary]."""
        explicit = logits.gather(1, ids)
        put_(logits, ids, logits.new_full((), -torch.inf))
        sums = self._kernel(_rest_sums)
        parts = [sums(self, block) for block in self._blocks(logits)]
        return explicit, Rest(*torch.cat(parts).unbind(1))

    def values(self, explicit: Tensor, rest_log_mass: Tensor, rest_log_norm: Tensor, rest_entropy: Tensor) -> Tensor:
        """`Compact.values`, from the raw explicit logits and `rest_outputs`."""
        scaled = (self.capped(explicit.double()) / self.temperature).clamp_min(LOG_ZERO)
        return torch.cat([scaled, torch.stack([rest_log_mass, rest_log_norm, rest_entropy], -1)], -1)

    def rest_outputs(self, rest: Rest) -> tuple[Tensor, Tensor, Tensor]:
        peak = rest.peak.double() / self.temperature
        log_mass = (peak + rest.mass.double().log()).clamp_min(LOG_ZERO)
        log_norm = (peak + rest.squares.double().log() / 2).clamp_min(LOG_ZERO)
        return log_mass, log_norm, rest.entropy.double()

    def gradient_terms(self, rest: Rest, grad_log_mass: Tensor, grad_entropy: Tensor) -> Tensor:
        """[tokens, 3] peak, level and slope, such that a rest logit's gradient is exp(x) (level + slope x)."""
        mass = rest.mass.clamp_min(1)  # the peak itself adds 1, so this only guards an empty rest
        level = grad_log_mass + grad_entropy * (mass.log() - rest.entropy)
        scale = mass * self.temperature
        return torch.stack([rest.peak, level / scale, -grad_entropy / scale], -1).to(rest.peak.dtype)

    def rest_gradient_(self, logits: Tensor, terms: Tensor) -> None:
        """Replace `logits`, any range of the vocabulary, by their gradient. The caller sets the explicit entries."""
        blocks, gradient = self._blocks(logits), self._kernel(_rest_gradient_)
        for block, block_terms in zip(blocks, terms.split([len(block) for block in blocks]), strict=True):
            gradient(self, block, block_terms.detach())

    def _kernel(self, function: Callable) -> Callable:
        return _compile(function) if self.compiled else function

    def _blocks(self, logits: Tensor) -> Sequence[Tensor]:
        if self.compiled or not logits.is_cpu:
            return [logits.detach()]  # the compiler would specialise on the size of a view's base
        return logits.split(max(1, CPU_BLOCK_LOGITS // logits.shape[1]))


def put_(logits: Tensor, ids: Tensor, values: Tensor) -> Tensor:
    """As `scatter_`, which on a CPU goes through a float32 copy of all of a half-precision tensor."""
    return logits.index_put_((torch.arange(len(ids), device=ids.device)[:, None], ids), values)


@cache
def _compile(function: Callable) -> Callable:
    return torch.compile(function, dynamic=True)


def _raised(reduction: Reduction, logits: Tensor) -> Tensor:
    return reduction.capped(logits.to(torch.promote_types(logits.dtype, torch.float32), copy=True))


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
