import shutil

import pytest
import torch
from support.tokens import problem

from gift_verl import diagnostic, gift_loss, linear_gift_loss
from gift_verl.method.compact import Compact
from gift_verl.method.reduction import Reduction
from gift_verl.model.head import ChunkedHead

TOKENS, SIZE, VOCAB = 24, 16, 3000
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[needs_cuda, pytest.mark.cuda])]


def head_problem(tokens=TOKENS, vocab=VOCAB, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    student, noise, weight = (torch.randn(rows, SIZE, generator=generator) for rows in (tokens, tokens, vocab))
    _, _, actions, _, advantages, valid = problem(tokens=tokens, vocab=vocab).values()
    old = (student @ weight.T).log_softmax(-1).gather(1, actions[:, None])[:, 0]
    leaves = [tensor.to(device, dtype).requires_grad_() for tensor in (student, student + 0.3 * noise, weight)]
    return *leaves, [tensor.to(device) for tensor in (actions, old, advantages, valid)]


def assert_same(ours, expected, leaves, tolerance=1e-5):
    assert torch.equal(ours.mask, expected.mask)
    torch.testing.assert_close(ours.loss, expected.loss, rtol=tolerance, atol=0)
    for mine, theirs in zip(*(torch.autograd.grad(result.loss, leaves) for result in (ours, expected)), strict=True):
        assert (mine - theirs).float().norm() < tolerance * theirs.float().norm()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("chunk_size", [1, 7, TOKENS, TOKENS + 1])
def test_every_chunk_size_equals_full_logits(chunk_size, device):
    student, teacher, weight, others = head_problem(device=device)
    ours = linear_gift_loss(student, teacher, weight, *others, coverage=0.5, top_k=10, chunk_size=chunk_size)
    assert_same(
        ours, gift_loss(student @ weight.T, teacher @ weight.T, *others, coverage=0.5, top_k=10), [student, weight]
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16(autocast, device):
    student, teacher, weight, others = head_problem(dtype=torch.float32 if autocast else torch.bfloat16, device=device)
    with torch.autocast(device, dtype=torch.bfloat16, enabled=autocast):
        ours = linear_gift_loss(student, teacher, weight, *others, coverage=1, chunk_size=7)
        expected = gift_loss(student @ weight.T, teacher @ weight.T, *others, coverage=1)
    assert_same(ours, expected, [student, weight], tolerance=0.01)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("softcap", [None, 5.0])
def test_entropy_and_its_gradient(softcap, device):
    student, _, weight, (actions, *_) = head_problem(device=device)
    reduction = Reduction(temperature=0.7, softcap=softcap, entropy=True, compiled=device == "cuda")
    values = ChunkedHead(reduction=reduction, chunk_size=7).student(student, weight, actions[:, None])
    logits = (student @ weight.T).double()
    logits = logits if softcap is None else softcap * (logits / softcap).tanh()
    entropies = (
        Compact(actions[:, None], actions, values).entropy,
        torch.distributions.Categorical(logits=logits / 0.7).entropy(),
    )
    torch.testing.assert_close(*entropies, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(
        *(torch.autograd.grad(e.sum(), [student, weight]) for e in entropies), rtol=1e-4, atol=1e-4
    )


def saved_bytes(tokens, vocab):
    student, teacher, weight, others = head_problem(tokens, vocab)
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        linear_gift_loss(student, teacher, weight, *others, coverage=0.5, top_k=10, chunk_size=8)
    return sum(storage.nbytes() for storage in saved.values()) - weight.nbytes


def test_saved_tensors_grow_with_tokens_but_not_with_the_vocabulary():
    assert saved_bytes(50, 1000) == saved_bytes(50, 20_000) < 50 * 1000
    assert saved_bytes(500, 1000) <= 10 * saved_bytes(50, 1000)


def test_no_allocation_is_larger_than_a_chunk_of_logits():
    student, teacher, weight, others = head_problem(tokens=512)
    with torch.profiler.profile(profile_memory=True) as profile:
        linear_gift_loss(student, teacher, weight, *others, coverage=0.5, top_k=10, chunk_size=32).loss.backward()
    assert 32 * VOCAB * 4 <= max(event.self_cpu_memory_usage for event in profile.events()) < 2 * 32 * VOCAB * 4


@pytest.mark.skipif(shutil.which("c++") is None, reason="torch.compile needs a C++ compiler")
@pytest.mark.parametrize("device", DEVICES)
def test_compiled_reductions_agree_and_serve_every_token_count(device):
    torch.compiler.reset()
    for tokens, stance in [(40, "default"), (97, "fail_on_recompile"), (13, "fail_on_recompile")]:
        student, teacher, weight, others = head_problem(tokens, device=device)
        with torch.compiler.set_stance(stance):
            results = (
                linear_gift_loss(student, teacher, weight, *others, coverage=0.5, chunk_size=24, compiled=compiled)
                for compiled in (True, False)
            )
            assert_same(*results, [student, weight])


@pytest.mark.parametrize("device", DEVICES)
def test_the_diagnostic_passes(device):
    result = diagnostic(42, device)
    assert result["passed"] and result["selected_tokens"] == result["valid_tokens"] // 2
