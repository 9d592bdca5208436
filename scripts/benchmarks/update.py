"""One update of a Qwen3 with the real vocabulary, with gradient checkpointing, and without optimiser or sharding."""

import argparse
import os
import random
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import torch
from contenders import Batch, grpo_on_full_logits, ours, two_pass_gift
from measure import DEVICE, DTYPE, VOCAB, once, require_agreement, save
from torch import Tensor
from transformers import AutoModelForCausalLM, Qwen3Config

from gift_verl.algorithms.lookup import algorithm_for
from gift_verl.config.settings import GiftSettings
from gift_verl.model.attention import PACKED_ROWS
from gift_verl.model.passes import PlainForward
from gift_verl.model.sequences import Sequences

GROUP_SIZE = 8
# Of the paper's 96 steps, 77 have a teacher. Their work does not depend on kappa, which is 1/2 at step 44.
TAUGHT_STEPS, UNTAUGHT_STEPS, HALFWAY, AFTER_EXIT = 77, 19, 44, 78
GIFT = algorithm_for(GiftSettings.defaults())
METHODS = {
    "gift": [],
    "reverse_kl": ["divergence=reverse_kl"],
    "jsd": ["divergence=jsd"],
    "opsd": ["algorithm=opsd"],
    "sdpo": ["algorithm=sdpo", "divergence=jsd"],
    "rlsd": ["algorithm=rlsd"],
}
Contender = Callable[[PlainForward, Batch], None]
Timings = dict[str, dict[str, float]]


def qwen3(hidden: int, layers: int) -> PlainForward:
    heads = {"num_attention_heads": hidden // 128, "num_key_value_heads": hidden // 256, "head_dim": 128}
    sizes = {"vocab_size": VOCAB, "hidden_size": hidden, "intermediate_size": 3 * hidden, "num_hidden_layers": layers}
    torch.manual_seed(0)
    with torch.device(DEVICE):
        config = Qwen3Config(**sizes, **heads, tie_word_embeddings=True)
        model = AutoModelForCausalLM.from_config(config, dtype=DTYPE, attn_implementation=PACKED_ROWS)
    model.model.norm.weight.data *= 3 / (config.initializer_range * hidden**0.5)  # logits that spread by 3
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.disable_input_require_grads()
    for weight in model.parameters():  # held throughout, as between sub-batches
        weight.grad = torch.zeros_like(weight)
    return PlainForward(model.train())


def use_liger(forward: PlainForward) -> None:
    """As the GPU recipes have verl do. It changes Qwen3's code for the whole process."""
    os.environ |= {f"LIGER_KERNEL_IMPL_{kernel}": "nvidia-triton" for kernel in ("ROPE", "RMS_NORM", "SWIGLU")}
    from liger_kernel.transformers import apply_liger_kernel_to_qwen3

    apply_liger_kernel_to_qwen3(model=forward.model, fused_linear_cross_entropy=False)


def make_batch(lengths: list[int], token_budget: int, idle_share: float) -> Batch:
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
    advantages = [rng.choice([-1.0, 1.0]) * (group >= idle_share * groups) for group in group_of]
    return Batch(student, teacher, advantages, token_budget, sum(lengths))


def new_lengths(groups: int, mean: int, seed: int) -> list[int]:
    """From a quarter of the mean to 1.75 times it in every group, each moved by up to 5 %."""
    rng, shares = random.Random(seed), [0.25 + 1.5 * index / (GROUP_SIZE - 1) for index in range(GROUP_SIZE)]
    return [round(mean * share * rng.uniform(0.95, 1.05)) for share in shares * groups]


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.forward, self.batches_made = args, qwen3(args.hidden, args.layers), 0
        chunk_size = args.token_budget if DEVICE == "cuda" else None  # as the recipes have it
        self.ours = partial(ours, chunk_size=chunk_size)
        self.contenders: dict[str, Contender] = {
            "GRPO": grpo_on_full_logits,
            "two-pass, taught": partial(two_pass_gift, algorithm=GIFT, step=HALFWAY),
            "ours, taught": partial(self.ours, algorithm=GIFT, step=HALFWAY),
            "ours, untaught": partial(self.ours, algorithm=GIFT, step=AFTER_EXIT),
        }

    def agreement(self) -> dict[str, float]:
        """How far the others' gradients are from ours, on a small batch."""
        model, batch = self.forward.model, make_batch([24, 8] * 5, 128, idle_share=0.5)

        def gradient(name: str) -> Tensor:
            model.zero_grad(set_to_none=False)
            self.contenders[name](self.forward, batch)
            return torch.cat(
                [part.weight.grad.flatten() for part in (model.lm_head, model.model.layers[0].mlp.up_proj)]
            )

        pairs = {"GRPO": "ours, untaught", "two-pass, taught": "ours, taught"}
        return {name: require_agreement(name, gradient(own), gradient(name), 0.05) for name, own in pairs.items()}

    def time(self, contenders: dict[str, Contender]) -> Timings:
        """Medians over rounds. Each round has lengths that no earlier one had; on a GPU one more warms up first."""
        args, warm_up, rounds = self.args, int(DEVICE == "cuda"), []
        for _ in range(warm_up + args.rounds):
            self.batches_made += 1
            batch = make_batch(new_lengths(args.groups, args.mean_response, self.batches_made), args.token_budget, 0.5)
            rounds.append({name: once(partial(run, self.forward, batch)) for name, run in contenders.items()})
            print(f"  {rounds[-1]}", flush=True)
        return {
            name: {key: round(median(one[name][key] for one in rounds[warm_up:]), 4) for key in rounds[0][name]}
            for name in contenders
        }


def ratios(our_side: Timings, their_side: Timings) -> dict[str, float]:
    """Over the 96 steps, with half the groups idle. Once its teacher has left, two-pass GIFT is stock GRPO."""

    def over_run(side: Timings, taught: str, untaught: str) -> float:
        return TAUGHT_STEPS * side[taught]["seconds"] + UNTAUGHT_STEPS * side[untaught]["seconds"]

    own = over_run(our_side, "ours, taught", "ours, untaught")
    return {
        "times as fast as two-pass": round(over_run(their_side, "two-pass, taught", "GRPO") / own, 3),
        "times the time of GRPO": round(own / over_run(their_side, "GRPO", "GRPO"), 3),
    }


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
    parser.add_argument("--methods", action="store_true", help="time each algorithm and divergence instead")
    parser.add_argument("--out", type=Path, default=Path("metrics"))
    args = parser.parse_args()
    args.layers = args.layers or 28 * 2048 // args.hidden

    bench = Bench(args)
    settings = {name: value for name, value in vars(args).items() if name != "out"}
    result = {"settings": settings, "gradient_distance_from_ours": bench.agreement()}
    if args.long_response:
        batch = make_batch([args.long_response], args.token_budget, idle_share=0)
        peaks = {name: once(partial(bench.contenders[name], bench.forward, batch)) for name in ("GRPO", "ours, taught")}
        return save("update_memory", result | {"results": peaks}, args.out)
    if args.methods:
        algorithms = {name: algorithm_for(GiftSettings.defaults(*overrides)) for name, overrides in METHODS.items()}
        timings = bench.time(
            {name: partial(bench.ours, algorithm=one, step=HALFWAY) for name, one in algorithms.items()}
        )
        return save("methods", result | {"results": timings}, args.out)

    plain = bench.time(bench.contenders)
    result["plain kernels"] = {"results": plain, "ratios": ratios(plain, plain)}
    save("update", result, args.out)
    if on_gpu and find_spec("liger_kernel"):
        use_liger(bench.forward)
        liger = bench.time(bench.contenders)
        result["Liger on both sides"] = {"results": liger, "ratios": ratios(liger, liger)}
        result["each as shipped, with Liger on our side alone"] = {"ratios": ratios(liger, plain)}
        save("update", result, args.out)


if __name__ == "__main__":
    main()
