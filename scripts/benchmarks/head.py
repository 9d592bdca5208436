"""The head alone, forward and backward from hidden states, against its own matrix products and its peers."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from measure import DEVICE, DTYPE, TOP_K, VOCAB, free_bytes, in_turn, require_agreement, save
from torch import Tensor

from gift_verl import linear_gift_loss
from gift_verl.method.compact import Compact
from gift_verl.method.reduction import Reduction
from gift_verl.model.head import ChunkedHead, HeadWeights, tile_buffer

HEAD = ChunkedHead(reduction=Reduction(compiled=DEVICE == "cuda"))


@dataclass
class Problem:
    hidden: Tensor
    teacher_hidden: Tensor
    weight: Tensor
    actions: Tensor
    teacher: Compact

    @classmethod
    def peaked(cls, tokens: int, size: int) -> "Problem":
        """The sampled token's logit is near 20 and the others spread by 3, so it usually holds most of the mass."""
        torch.manual_seed(0)
        weight = torch.randn(VOCAB, size, device=DEVICE, dtype=DTYPE).mul_(size**-0.5)
        actions = torch.randint(VOCAB, (tokens,), device=DEVICE)
        hidden = 20 * weight[actions] + 3 * torch.randn_like(weight[actions])
        teacher_hidden = hidden + torch.randn_like(hidden)
        teacher = HEAD(teacher_hidden, HeadWeights(weight), actions, top_k=TOP_K)
        return cls(hidden.requires_grad_(), teacher_hidden, weight.requires_grad_(), actions, teacher)

    @property
    def top(self) -> tuple[Tensor, Tensor]:
        return self.teacher.ids[:, :-1].contiguous(), self.teacher.top_log_probs.float()

    def kl_without_tail(self, student_log_probs: Tensor) -> Tensor:
        """What the peers can all compute."""
        return (self.top[1].exp() * (self.top[1] - student_log_probs)).sum(-1)

    def gradient(self, loss: Tensor) -> Tensor:
        return torch.autograd.grad(loss.mean(), [self.hidden, self.weight])[0]


def whole_gift_loss(problem: Problem, chunk_size: int | None = None) -> Tensor:
    old, ones = problem.teacher.action_log_probs, torch.ones_like(problem.actions)
    tensors = problem.hidden, problem.teacher_hidden, problem.weight, problem.actions, old, ones.float(), ones
    return problem.gradient(linear_gift_loss(*tensors, coverage=0.5, chunk_size=chunk_size).loss)


@torch.no_grad()
def bare_products(problem: Problem) -> None:
    """The five of `whole_gift_loss`, in the same shapes."""
    weight, hidden = problem.weight, problem.hidden
    forward, backward = HEAD.forward_tiles(hidden, VOCAB), HEAD.backward_tiles(hidden, VOCAB)
    buffer, grad_weight = tile_buffer(hidden, forward + backward), torch.empty_like(weight)
    for side in (problem.teacher_hidden, hidden):
        for tokens, _ in forward:
            HeadWeights(weight).logits_into(buffer, side[tokens])
    for tokens, vocab in backward:
        tile = HeadWeights(weight[vocab]).logits_into(buffer, hidden[tokens])
        torch.mm(tile, weight[vocab])
        torch.mm(tile.T, hidden[tokens], out=grad_weight[vocab])


def ours(problem: Problem, distil: bool = True, head: ChunkedHead = HEAD) -> Tensor:
    student = head(problem.hidden, HeadWeights(problem.weight), problem.actions, ids=problem.teacher.ids)
    return problem.gradient(distil * problem.kl_without_tail(student.top_log_probs) - student.action_log_probs)


def verl_top_k(problem: Problem) -> Tensor:
    from verl.trainer.distillation.fsdp.losses import compute_forward_kl_topk

    logits = problem.hidden @ problem.weight.T
    ids, log_q = (torch.nested.as_nested_tensor([part], layout=torch.jagged) for part in problem.top)
    config = SimpleNamespace(distillation_loss=SimpleNamespace(log_prob_min_clamp=None))
    kl = compute_forward_kl_topk(logits[None], log_q, ids, config, "thd")["distillation_losses"][0]
    loss = kl + torch.nn.functional.cross_entropy(logits, problem.actions, reduction="none")
    del logits
    return problem.gradient(loss)


def verl_fused(problem: Problem) -> Tensor:
    from verl.utils.experimental.torch_functional import FusedLinearForPPO

    return problem.gradient(-FusedLinearForPPO()(problem.hidden, problem.weight, problem.actions)[0])


def trl_chunked(problem: Problem) -> Tensor:
    from trl.kernels import ChunkedLogProbFunction

    inputs = problem.hidden, problem.weight, None, problem.actions, 1.0, 32768, None, 1.0, ("log_sum_sq_probs",), None
    log_probs, *_, top_log_probs = ChunkedLogProbFunction.apply(*inputs, problem.top[0], None)
    return problem.gradient(problem.kl_without_tail(top_log_probs) - log_probs)


def liger_fused(problem: Problem) -> Tensor:
    from liger_kernel.ops import LigerFusedLinearScaledCrossEntropyFunction as Function

    return problem.gradient(Function.apply(problem.hidden, problem.weight, problem.actions, 1.0, -100, 1, True)[0])


@dataclass
class Peer:
    package: str
    run: Callable[[Problem], Tensor]
    distils: bool
    bytes_per_logit: int = 0


PEERS = {
    "verl top-k distillation": Peer("verl", verl_top_k, distils=True, bytes_per_logit=11),
    "TRL chunked": Peer("trl", trl_chunked, distils=True),
    "verl fused, no distillation": Peer("verl", verl_fused, distils=False),
    "Liger fused, no distillation": Peer("liger_kernel", liger_fused, distils=False),
}


def measure_size(shape: str, peers: dict[str, Peer], args: argparse.Namespace) -> dict[str, Any]:
    tokens, size = map(int, shape.split("x"))
    print(f"{tokens} tokens, hidden {size}")
    problem = Problem.peaked(tokens, size)
    contenders: dict[str, Callable] = {"bare products": bare_products, "ours, whole GIFT loss": whole_gift_loss}
    if DEVICE == "cuda":  # as the GPU recipes run it
        contenders["ours, whole GIFT loss in one chunk"] = partial(whole_gift_loss, chunk_size=tokens)
        contenders["ours, student only in one chunk"] = partial(ours, head=replace(HEAD, chunk_size=tokens))
    fitting = {name: peer.run for name, peer in peers.items() if peer.bytes_per_logit * tokens * VOCAB < free_bytes()}
    if tokens <= args.peer_tokens:
        contenders |= {"ours, student only": ours, **fitting}
    rounds = max(1, min(args.rounds, args.round_tokens // tokens))
    results = in_turn({name: partial(run, problem) for name, run in contenders.items()}, rounds)
    return {"tokens": tokens, "hidden": size, "rounds": rounds, "results": results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = ["1024x2048", "8192x2048", "24576x2048", "1024x4096", "8192x4096", "24576x4096"]
    parser.add_argument("--sizes", nargs="+", default=sizes, metavar="TOKENSxHIDDEN")
    parser.add_argument("--peer-tokens", type=int, default=24576, help="peers sit out larger sizes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--round-tokens", type=int, default=10**6 if DEVICE == "cuda" else 2048, help="caps the rounds")
    parser.add_argument("--out", type=Path, default=Path("metrics"))
    parser.add_argument("--without", nargs="+", default=[], metavar="PACKAGE", help="leave out these peers")
    args = parser.parse_args()

    peers = {name: peer for name, peer in PEERS.items() if find_spec(peer.package) and peer.package not in args.without}
    if DEVICE == "cpu":
        peers.pop("Liger fused, no distillation", None)
    small = Problem.peaked(256, 2048)
    whole_gift_loss(small)  # compiles, on CUDA
    agreement = {
        name: require_agreement(name, ours(small, peer.distils), peer.run(small)) for name, peer in peers.items()
    }
    del small
    result = {
        "peers": {name: version(peer.package) if name in peers else "not measured" for name, peer in PEERS.items()},
        "gradient_distance_from_ours": agreement,
        "sizes": [],
    }
    for size in args.sizes:
        result["sizes"].append(measure_size(size, peers, args))
        save("head", result, args.out)


if __name__ == "__main__":
    main()
