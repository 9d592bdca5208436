"""One update of a Qwen3 with the real vocabulary: stock GRPO, two-pass GIFT and ours. No optimiser, no sharding."""

import argparse
import random
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from contenders import Batch, grpo_on_full_logits, grpo_with_fused_head, one_pass_gift, two_pass_gift
from measure import DEVICE, VOCAB, in_turn, once, require_agreement, save
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM, Qwen3Config

from gift_verl.model.passes import PackedForward
from gift_verl.model.sequences import Sequences

GROUP_SIZE = 8
STEPS_AT = {Fraction(1): 10, Fraction(1, 2): 67, Fraction(0): 19}  # of the paper's 96; 1/2 stands for the anneal


class RowAttention:
    """Causal attention within each packed row, as flash attention gives on a GPU, from torch alone."""

    def __init__(self) -> None:
        self.positions: Tensor | None = None
        self.lengths: list[int] = []

    def __call__(self, module: Any, *inputs: Any, position_ids: Tensor, **_: Any) -> tuple[Tensor, None]:
        if position_ids is not self.positions:
            starts = (position_ids[0] == 0).nonzero()[:, 0]
            self.positions, self.lengths = (
                position_ids,
                starts.diff(append=starts.new_tensor([position_ids.shape[1]])).tolist(),
            )
        attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
        rows = zip(*(tensor.split(self.lengths, 2) for tensor in inputs[:3]), strict=True)
        return torch.cat([attend(*row).transpose(1, 2) for row in rows], 1), None


def qwen3(hidden: int, layers: int) -> PackedForward:
    AttentionInterface.register("by_row", RowAttention())
    heads = {"num_attention_heads": hidden // 128, "num_key_value_heads": hidden // 256, "head_dim": 128}
    sizes = {"vocab_size": VOCAB, "hidden_size": hidden, "intermediate_size": 3 * hidden, "num_hidden_layers": layers}
    torch.manual_seed(0)
    with torch.device(DEVICE):
        config = Qwen3Config(**sizes, **heads, tie_word_embeddings=True)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="by_row")
    model.model.norm.weight.data *= 3 / (config.initializer_range * hidden**0.5)  # logits that spread by 3
    return PackedForward(model.train())


def make_batch(lengths: list[int], token_budget: int, zero_share: float = 0.0) -> Batch:
    """Groups are scattered, as verl scatters them. The solution is 0.4 of the mean response, the prompt 1/16."""
    rng, mean, groups = random.Random(0), sum(lengths) // len(lengths), -(-len(lengths) // GROUP_SIZE)
    torch.manual_seed(0)

    def tokens(count: int) -> Tensor:
        return torch.randint(VOCAB, (max(count, 1),), device=DEVICE)

    prompts, solutions = ([tokens(size) for _ in range(groups)] for size in (mean // 16, int(0.4 * mean)))
    order = rng.sample(range(len(lengths)), len(lengths))
    group_of, responses = [row // GROUP_SIZE for row in order], [tokens(lengths[row]) for row in order]
    student = Sequences([prompts[group] for group in group_of], responses)
    teacher = Sequences([torch.cat([prompts[group], solutions[group]]) for group in group_of], responses)
    advantages = [rng.choice([-1.0, 1.0]) * (group >= zero_share * groups) for group in group_of]
    return Batch(student, teacher, advantages, token_budget, sum(lengths))


def unequal_lengths(groups: int, mean: int) -> list[int]:
    """From a quarter of the mean to 1.75 times it, in every group."""
    return [round(mean * (0.25 + 1.5 * index / (GROUP_SIZE - 1))) for index in range(GROUP_SIZE)] * groups


class Bench:
    def __init__(self, hidden: int, layers: int) -> None:
        self.forward, self.layers = qwen3(hidden, layers), layers
        for weight in self.forward.model.parameters():  # held throughout, as between sub-batches
            weight.grad = torch.zeros_like(weight)

    def run(self, contender: Callable, *args: Any, kept_layers: int = 0) -> None:
        self.forward.model.gradient_checkpointing_enable({"use_reentrant": False})
        self.forward.model.disable_input_require_grads()
        for layer in self.forward.model.model.layers[self.layers - kept_layers :]:  # a lever that training lacks
            layer.gradient_checkpointing = False
        contender(self.forward, *args)

    def gradient(self, *args: Any, **kwargs: Any) -> Tensor:
        model = self.forward.model
        model.zero_grad(set_to_none=False)
        self.run(*args, **kwargs)
        return torch.cat([part.weight.grad.flatten() for part in (model.lm_head, model.model.layers[0].mlp.up_proj)])

    def agreement(self, stock: dict[str, Callable]) -> dict[str, float]:
        batch, half = make_batch([24, 8] * 5, 128, zero_share=0.5), Fraction(1, 2)
        plain, taught = self.gradient(one_pass_gift, batch, Fraction(0)), self.gradient(one_pass_gift, batch, half)
        pairs = {name: (plain, self.gradient(contender, batch)) for name, contender in stock.items()}
        pairs["two-pass"] = taught, self.gradient(two_pass_gift, batch, half)
        pairs["ours, activations kept"] = taught, self.gradient(one_pass_gift, batch, half, kept_layers=self.layers)
        return {name: require_agreement(name, *pair, tolerance=0.05) for name, pair in pairs.items()}

    def mib_per_kept_layer(self, batch: Batch) -> float:
        """What one layer saves for the backward pass of the longest sub-batch."""
        longest = max((part.student for part in batch.sub_batches()), key=lambda rows: sum(rows.lengths))
        small, saved = qwen3(self.forward.model.config.hidden_size, 1), {}
        weights = {weight.data_ptr() for weight in small.model.parameters()}

        def note(tensor: Tensor) -> Tensor:
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            small.model.model.norm.forward = lambda hidden: hidden
            small.tap.run(partial(small.call_model, longest), lambda hidden, _: hidden)
        return sum(storage.nbytes() for address, storage in saved.items() if address not in weights) / 2**20


def over_96_steps(results: dict[str, dict[str, float]], name: str) -> float:
    return round(sum(steps * results[f"{name}, kappa {kappa}"]["seconds"] for kappa, steps in STEPS_AT.items()) / 96, 4)


def time_updates(bench: Bench, stock: dict[str, Callable], args: argparse.Namespace) -> dict[str, Any]:
    lengths = unequal_lengths(args.groups, args.mean_response)
    busy, half_idle = (make_batch(lengths, args.token_budget, share) for share in (0.0, 0.5))
    # These contenders do the same work whatever the advantages, and two-pass GIFT at kappa 0 is stock GRPO.
    contenders = {name: partial(bench.run, contender, busy) for name, contender in stock.items()}
    for kappa in STEPS_AT:
        if kappa:
            contenders[f"two-pass, kappa {kappa}"] = partial(bench.run, two_pass_gift, busy, kappa)
        contenders[f"ours, kappa {kappa}"] = partial(bench.run, one_pass_gift, busy, kappa)
        contenders[f"ours, half idle, kappa {kappa}"] = partial(bench.run, one_pass_gift, half_idle, kappa)
    results = in_turn(contenders, args.rounds)
    results["two-pass, kappa 0"] = results["GRPO, full logits"]

    def peak(name: str) -> float:
        return max(results[f"{name}, kappa {kappa}"]["peak_mib"] for kappa in STEPS_AT)

    spare = peak("two-pass") - peak("ours, half idle")
    kept = min(bench.layers, max(0, int(spare / bench.mib_per_kept_layer(half_idle))))
    name = "ours, half idle, equal memory"
    best = {f"{name}, kappa {k}": partial(bench.run, one_pass_gift, half_idle, k, kept_layers=kept) for k in STEPS_AT}
    results |= in_turn(best, args.rounds)
    weighted = {who: over_96_steps(results, who) for who in ("two-pass", "ours", "ours, half idle", name)}
    return {"layers_without_recompute": kept, "results": results, "seconds_over_96_steps": weighted}


def main() -> None:
    on_gpu = DEVICE == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hidden", type=int, default=2048 if on_gpu else 512)
    parser.add_argument("--layers", type=int, help="by default, as many as keep Qwen3-1.7B's ratio of head to body")
    parser.add_argument("--groups", type=int, default=2)
    parser.add_argument("--mean-response", type=int, default=4096 if on_gpu else 128)
    parser.add_argument("--token-budget", type=int, default=24576 if on_gpu else 2304)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--long-response", type=int, help="measure only peak memory, on one response this long")
    parser.add_argument("--out", type=Path, default=Path("metrics"))
    args = parser.parse_args()

    layers = args.layers or 28 * 2048 // args.hidden
    bench, stock = Bench(args.hidden, layers), {"GRPO, full logits": grpo_on_full_logits}
    if find_spec("verl") and not args.long_response:
        stock["GRPO, fused head"] = grpo_with_fused_head
    settings = {name: value for name, value in vars(args).items() if name != "out"} | {"layers": layers}
    result = {"settings": settings, "gradient_distance_from_ours": bench.agreement(stock)}
    if args.long_response:
        batch = make_batch([args.long_response], 24576)
        result["results"] = {
            "GRPO, full logits": once(partial(bench.run, grpo_on_full_logits, batch)),
            "ours, kappa 1/2": once(partial(bench.run, one_pass_gift, batch, Fraction(1, 2))),
        }
    else:
        result |= time_updates(bench, stock, args)
        result["not_measured"] = [] if "GRPO, fused head" in stock else ["GRPO, fused head"]
    save("update_memory" if args.long_response else "update", result, args.out)


if __name__ == "__main__":
    main()
