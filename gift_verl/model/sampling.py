"""Batched sampling from a transformers model, with one prefill for all the samples of a prompt."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase


@dataclass(frozen=True, kw_only=True)
class Sampling:
    max_new_tokens: int
    temperature: float = 1.0  # 0 is greedy
    top_k: int = -1
    top_p: float = 1.0
    banned_ids: tuple[int, ...] = ()  # never drawn


@dataclass
class Sample:
    ids: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)  # after temperature, top-k and top-p, as verl asks of vLLM


def end_token_ids(tokenizer: PreTrainedTokenizerBase, generation_config: GenerationConfig | None) -> set[int]:
    """The tokens at which a response stops."""
    configured = None if generation_config is None else generation_config.eos_token_id
    return {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])} - {None}


@torch.inference_mode()
def sample(
    model: PreTrainedModel,
    prompts: Sequence[Sequence[int]],
    sampling: Sampling,
    end_ids: Collection[int],
    generator: torch.Generator,
) -> list[Sample]:
    """Draw one response to each of `prompts` (token ids), which ends at one of `end_ids` or at the length limit."""
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(map(tuple, prompts)))}
    rows = [torch.tensor(prompt, device=model.device) for prompt in distinct]
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True, padding_side="left")
    output = model(
        input_ids=pad_sequence(rows, batch_first=True, padding_side="left"),
        attention_mask=mask,
        position_ids=(mask.cumsum(-1) - 1).clamp_min(0),
        use_cache=True,
        logits_to_keep=1,
    )
    copies = torch.tensor([distinct[tuple(prompt)] for prompt in prompts], device=model.device)
    cache, logits, mask = output.past_key_values, output.logits[copies, -1], mask[copies]
    cache.reorder_cache(copies)

    samples = running = [Sample() for _ in prompts]
    while True:
        tokens, log_probs = _draw(logits.float(), sampling, generator)
        for one, token, log_prob in zip(running, tokens.tolist(), log_probs.tolist(), strict=True):
            one.ids.append(token)
            one.log_probs.append(log_prob)
        going = [row for row, one in enumerate(running) if one.ids[-1] not in end_ids]
        if not going or len(running[0].ids) >= sampling.max_new_tokens:
            return samples
        if len(going) < len(running):
            cache.reorder_cache(torch.tensor(going, device=model.device))
            running, tokens, mask = [running[row] for row in going], tokens[going], mask[going]
        positions = mask.sum(-1, keepdim=True)
        mask = torch.cat([mask, torch.ones_like(positions)], -1)
        inputs = {"input_ids": tokens[:, None], "attention_mask": mask, "position_ids": positions}
        logits = model(**inputs, past_key_values=cache, use_cache=True).logits[:, -1]


def _draw(logits: Tensor, sampling: Sampling, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    if sampling.banned_ids:
        logits[:, sampling.banned_ids] = -torch.inf
    if sampling.temperature == 0:
        log_probs, tokens = logits.log_softmax(-1).max(-1)
        return tokens, log_probs
    vocab = logits.shape[1]
    ids = torch.arange(vocab, device=logits.device).expand_as(logits)
    if sampling.top_k > 0 or sampling.top_p < 1:
        logits, ids = logits.topk(min(sampling.top_k, vocab) if sampling.top_k > 0 else vocab)
    probs = (logits / sampling.temperature).softmax(-1)
    if sampling.top_p < 1:
        probs *= probs.cumsum(-1) - probs < sampling.top_p
    # One random number a row; torch.multinomial draws one for every token of the vocabulary.
    cumulative = probs.cumsum(-1, dtype=torch.float64)
    total = cumulative[:, -1:]
    point = total * torch.rand(total.shape, generator=generator, dtype=total.dtype).to(total.device)
    slot = torch.searchsorted(cumulative, point, right=True)
    return ids.gather(1, slot)[:, 0], (probs.gather(1, slot) / total).log()[:, 0]
