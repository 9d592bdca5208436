"""GIFT written plainly: an unsharded model, one row at a time, full logits, r and d by autograd."""

import copy
import math
from fractions import Fraction
from functools import cache
from types import SimpleNamespace

import torch
from omegaconf import OmegaConf
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig
from verl.trainer.ppo.core_algos import agg_loss, get_policy_loss_fn
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.utils.losses import ppo_loss

from gift_verl.method.dense import dense_kl
from support import tiny
from support.worker import batch_of, one_update

COVERAGE = {1: Fraction(1), 2: Fraction(1, 2), 3: Fraction(0)}


@cache
def _loaded(path):
    needs_eager = AutoConfig.from_pretrained(path).model_type in ("gemma2", "gpt_oss")  # sdpa drops soft caps and sinks
    return tiny.load_model(path, attn_implementation="eager" if needs_eager else "sdpa")


def plain_model(config, weights=None):
    settings = config.actor_rollout_ref.model
    model = copy.deepcopy(_loaded(settings.path))
    if model.config.model_type == "olmo3":
        with_yarn_on_full_attention_only(model)
    if settings.lora_rank and weights:
        lora = LoraConfig(r=settings.lora_rank, lora_alpha=settings.lora_alpha, target_modules="all-linear")
        model = get_peft_model(model, lora)
    for name, parameter in model.named_parameters() if weights else ():
        parameter.data.copy_(weights[name])
    return model


def with_yarn_on_full_attention_only(model):
    """As OLMo 3 was trained: each sliding layer gets plain RoPE, written out here."""
    size, theta = model.config.head_dim, model.config.rope_parameters["rope_theta"]

    def plain_rope(layer, args, kwargs):
        angles = (kwargs["position_ids"][..., None] * theta ** -(torch.arange(0, size, 2) / size)).repeat(1, 1, 2)
        return args, kwargs | {"position_embeddings": (angles.cos(), angles.sin())}

    for layer, kind in zip(model.model.layers, model.config.layer_types, strict=True):
        if kind == "sliding_attention":
            layer.register_forward_pre_hook(plain_rope, with_kwargs=True)


def response_logits(model, prompt, response, temperature=1.0):
    return model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1].double() / temperature


def log_probs_of(logits, response):
    return logits.log_softmax(-1).gather(1, torch.tensor(response)[:, None])[:, 0]


def teacher_prompt(row):
    *earlier, last = row.messages
    messages = [*earlier, {"role": "user", "content": f"{last['content']} Hint: {row.solution}"}]
    return tiny.shared_tokenizer().apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


@torch.no_grad()
def with_old_log_probs(config, rows):
    """Those of the starting weights. The actor has moved on, so some tokens are clipped."""
    model, temperature = plain_model(config), config.actor_rollout_ref.rollout.temperature
    for row in rows:
        logits = response_logits(model, row.prompt, row.response, temperature)
        row.old_log_probs = log_probs_of(logits, row.response).float()
    return rows


def best(score, eligible, valid, coverage):
    candidates = [token for token in range(len(score)) if eligible[token]]
    chosen = sorted(candidates, key=lambda token: -score[token])[: math.floor(coverage * int(valid.sum()))]
    return torch.isin(torch.arange(len(score)), torch.tensor(chosen, dtype=torch.long))


def gift(t):
    """A sub-batch's tokens -> the weight of the policy loss, the mask, and each token's distillation loss."""
    return 1, best(t.score, t.eligible, t.valid, t.coverage), t.kl


def reference_update(config, weights, rows, sub_batches_by_rank, coverage, teacher=None, method=gift):
    """The gradients of one mini-batch, and sums over its valid tokens."""
    student = plain_model(config, weights)
    teacher = teacher or (plain_model(config) if config.gift.teacher.kind == "frozen" else student)
    node = OmegaConf.to_container(config.actor_rollout_ref.actor, resolve=True)
    del node["gift"], node["gift_run"]
    actor = omega_conf_to_dataclass({**node, "_target_": "verl.workers.config.FSDPActorConfig"})
    totals = {"dp_size": 1, "batch_num_tokens": sum(sum(row.mask) for row in rows), "global_batch_size": len(rows)}
    sums = {"kl": 0.0, "selected": 0}
    for sub_batches in sub_batches_by_rank:
        torch.manual_seed(0)
        for numbers in sub_batches:
            batch = batch_of(rows, numbers, **totals)
            part = [rows[number] for number in numbers]
            loss, kl, mask = _sub_batch_loss(config, actor, student, teacher, part, batch, coverage, method)
            loss.backward()
            sums = {"kl": sums["kl"] + kl.sum().item(), "selected": sums["selected"] + int(mask.sum())}
    return {name: p.grad for name, p in student.named_parameters() if p.grad is not None}, sums


def _sub_batch_loss(config, actor, student, teacher, rows, batch, coverage, method):
    temperature, lengths = config.actor_rollout_ref.rollout.temperature, [len(row.response) for row in rows]
    z = torch.cat([response_logits(student, row.prompt, row.response, temperature) for row in rows])
    with torch.no_grad():
        q = torch.cat([response_logits(teacher, teacher_prompt(row), row.response, temperature) for row in rows])

    def padded(flat):
        return pad_sequence(flat.split(lengths), batch_first=True)

    def whole_rows(flat):
        return torch.cat(
            [
                torch.nn.functional.pad(x, (len(row.prompt) - 1, 1))
                for row, x in zip(rows, flat.split(lengths), strict=True)
            ]
        )

    log_probs = log_probs_of(z, [token for row in rows for token in row.response])
    valid = batch["response_mask"].values().bool()
    weights = batch["rollout_is_weights"].values() if "rollout_is_weights" in batch else torch.ones(len(z))
    actor.global_batch_info.clear()
    with torch.random.fork_rng():
        summed, _ = get_policy_loss_fn(actor.policy_loss.loss_mode)(
            padded(batch["old_log_probs"].values()),
            padded(log_probs),
            padded(batch["advantages"].values()),
            padded(valid),
            "token-sum",
            actor,
            padded(weights),
        )
    kl = dense_kl(z, q, q.topk(config.gift.top_k).indices)
    r, d = (torch.autograd.grad(total, z, retain_graph=True)[0] for total in (summed, (weights * kl).sum()))
    unit = (r / r.norm(dim=-1, keepdim=True)).where(r.norm(dim=-1, keepdim=True) > 1e-8, 0)
    a = (d * unit).sum(-1)
    b = (d - a[:, None] * unit).norm(dim=-1) * unit.any(-1)
    score, eligible = torch.where(a < 0, a, b), valid & (d.norm(dim=-1) > 1e-8)
    facts = {
        "z": z,
        "log_probs": log_probs,
        "q": q,
        "d": d,
        "a": a,
        "b": b,
        "kl": kl,
        "lengths": lengths,
        "coverage": coverage,
    }
    rl_weight, mask, losses = method(SimpleNamespace(score=score, eligible=eligible, valid=valid, **facts))

    output = {"log_probs": whole_rows(log_probs)}
    if actor.entropy_coeff:
        output["entropy"] = whole_rows(torch.distributions.Categorical(logits=z).entropy())
    loss, _ = ppo_loss(actor, output, batch)
    taught = agg_loss(padded(mask * weights * losses), padded(valid), actor.loss_agg_mode, **actor.global_batch_info)
    return rl_weight * loss + config.gift.coef * taught, kl.detach() * valid, mask


def distance(ours, expected):
    """Over all parameters, relative to the expected gradient."""
    error = sum((ours[name] - gradient).double().square().sum() for name, gradient in expected.items())
    return (error / sum(gradient.double().square().sum() for gradient in expected.values())).sqrt().item()


def assert_matches_reference(ranks, config, rows, step=2, tolerance=1e-5, method=gift):
    results = ranks.run(one_update, config, with_old_log_probs(config, rows), step)
    ours, sub_batches = results[0], [result["sub_batches"] for result in results]
    expected, sums = reference_update(config, ours["weights"], rows, sub_batches, COVERAGE[step], method=method)
    assert distance(ours["gradients"], expected) < tolerance
    valid = sum(sum(row.mask) for row in rows)
    assert math.isclose(ours["metrics"]["gift/selected_ratio"], sums["selected"] / valid)
    if ours["metrics"]["gift/coverage"]:
        assert math.isclose(ours["metrics"]["gift/kl"], sums["kl"] / valid, rel_tol=1e-4)
    return results
