import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.tokens import problem

from gift_verl import diagnostic, gift_loss, linear_gift_loss
from gift_verl.method.reduction import Reduction
from gift_verl.method.top_k import likeliest
from gift_verl.model.head import ChunkedHead, HeadWeights

TOKENS, SIZE, VOCAB = 24, 16, 3000
needs_compiler = pytest.mark.skipif(shutil.which("c++") is None, reason="torch.compile needs a C++ compiler")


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


@pytest.mark.parametrize("chunk_size", [1, 7, TOKENS, TOKENS + 1])
def test_every_chunk_size_equals_full_logits(chunk_size, device):
    student, teacher, weight, others = head_problem(device=device)
    ours = linear_gift_loss(student, teacher, weight, *others, coverage=0.5, top_k=10, chunk_size=chunk_size)
    assert_same(
        ours, gift_loss(student @ weight.T, teacher @ weight.T, *others, coverage=0.5, top_k=10), [student, weight]
    )


@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16(autocast, device):
    student, teacher, weight, others = head_problem(dtype=torch.float32 if autocast else torch.bfloat16, device=device)
    with torch.autocast(device, dtype=torch.bfloat16, enabled=autocast):
        ours = linear_gift_loss(student, teacher, weight, *others, coverage=1, chunk_size=7)
        expected = gift_loss(student @ weight.T, teacher @ weight.T, *others, coverage=1)
    assert_same(ours, expected, [student, weight], tolerance=0.01)


@pytest.mark.parametrize("softcap", [None, 5.0])
def test_entropy_and_its_gradient(softcap, device):
    student, _, weight, (actions, *_) = head_problem(device=device)
    reduction = Reduction(temperature=0.7, softcap=softcap, entropy=True, compiled=device == "cuda")
    compact = ChunkedHead(reduction=reduction, chunk_size=7)(student, HeadWeights(weight), actions)
    logits = (student @ weight.T).double()
    logits = logits if softcap is None else softcap * (logits / softcap).tanh()
    entropies = (
        compact.entropy,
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


@needs_compiler
def test_compiled_reductions_agree_and_serve_every_token_count(device):
    torch.compiler.reset()
    for tokens in (40, 97, 13, 25, 2, 1, 24, 1500):
        stance = "default" if tokens == 40 else "fail_on_recompile"
        student, teacher, weight, others = head_problem(tokens, device=device)
        with torch.compiler.set_stance(stance):
            results = (
                linear_gift_loss(
                    student, teacher, weight, *others, coverage=0.5, top_k=10, chunk_size=24, compiled=compiled
                )
                for compiled in (True, False)
            )
            assert_same(*results, [student, weight])


def test_the_diagnostic_passes(device):
    result = diagnostic(42, device)
    assert result["passed"] and result["selected_tokens"] == result["valid_tokens"] // 2


@pytest.fixture
def uncompiled():
    """The layout that a GPU gets, without waiting for the compiler."""
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("chunk_size", [7, TOKENS])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_scaled_and_biased_head_in_each_layout(uncompiled, chunk_size, compiled, dtype, device):
    hidden, _, weight, (actions, *_) = head_problem(dtype=dtype, device=device)
    bias = torch.linspace(-2, 2, VOCAB).to(weight).requires_grad_()
    head = ChunkedHead(reduction=Reduction(scale=0.25, temperature=0.7, compiled=compiled), chunk_size=chunk_size)
    ours = head(hidden, HeadWeights(weight, bias), actions, top_k=5)
    dense = (torch.nn.functional.linear(hidden, weight, bias).double() * 0.25 / 0.7).log_softmax(-1)
    tolerance = 1e-5 if dtype == torch.float32 else 0.01
    torch.testing.assert_close(ours.top_log_probs, dense.topk(5).values, rtol=tolerance, atol=tolerance)
    expected = torch.autograd.grad(dense.gather(1, ours.ids).sum(), [hidden, weight, bias])
    for _ in range(2):  # the first backward pass overwrites kept logits
        gradients = torch.autograd.grad(ours.log_probs[:, :-1].sum(), [hidden, weight, bias], retain_graph=True)
        for mine, theirs in zip(gradients, expected, strict=True):
            assert (mine - theirs).float().norm() < tolerance * theirs.float().norm()


@pytest.mark.parametrize(("chunk_size", "products"), [(TOKENS, 3), (TOKENS // 2, 8)])
def test_one_chunk_keeps_its_logits(chunk_size, products):
    hidden, _, weight, (actions, *_) = head_problem()
    head = ChunkedHead(reduction=Reduction(), chunk_size=chunk_size)
    with torch.profiler.profile() as profile:
        head(hidden, HeadWeights(weight), actions).action_log_probs.sum().backward()
    assert sum(event.name in ("aten::mm", "aten::addmm_") for event in profile.events()) == products


@given(vocab=st.integers(1, 2000), count=st.integers(1, 12), tied=st.booleans(), seed=st.integers(0, 99))
def test_top_k_by_blocks_is_exact_for_any_vocabulary(vocab, count, tied, seed):
    logits = torch.randn(5, vocab, generator=torch.Generator().manual_seed(seed))
    logits[0, -1], logits[1, : min(count, vocab)] = 9, 9  # in the columns left over; all in one block
    logits = logits.round() if tied else logits
    with torch.compiler.set_stance("force_eager"):
        ids = likeliest(logits, count, compiled=True)
    assert torch.equal(logits.gather(1, ids), logits.topk(min(count, vocab)).values)
    assert all(len(set(row)) == len(row) for row in ids.tolist())


def test_an_entropy_that_was_not_asked_for_is_refused():
    hidden, _, weight, (actions, *_) = head_problem()
    with pytest.raises(ValueError, match="needs_entropy"):
        ChunkedHead(reduction=Reduction())(hidden, HeadWeights(weight), actions).entropy  # noqa: B018


@pytest.mark.parametrize("size", [SIZE, 2 * SIZE])
def test_a_teacher_with_a_head_of_its_own(size):
    student, _, weight, others = head_problem()
    teacher, its_weight = student.detach().repeat(1, size // SIZE), weight.detach().roll(1, 0).repeat(1, size // SIZE)
    ours = linear_gift_loss(student, teacher, weight, *others, coverage=0.5, teacher_head_weight=its_weight)
    assert ours.metrics["kl"] > 1
    assert_same(ours, gift_loss(student @ weight.T, teacher @ its_weight.T, *others, coverage=0.5), [student, weight])
