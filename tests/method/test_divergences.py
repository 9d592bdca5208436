"""Each divergence, and GIFT's geometry under it, against dense float64 autograd."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.divergences import bucketed_divergence
from support.tokens import problem

from gift_verl.method.dense import expanded
from gift_verl.method.divergences import Divergence
from gift_verl.method.from_logits import compact_pair
from gift_verl.method.geometry import teacher_gradient

BETAS = [0.0, 0.1, 0.5, 1.0]


@pytest.mark.parametrize("beta", BETAS)
@pytest.mark.parametrize("scale", [2.0, 12.0], ids=["usual", "very peaked"])
@given(seed=st.integers(0, 10**6), top_k=st.sampled_from([1, 5, 49]))
def test_value_and_gradient(beta, scale, seed, top_k):
    student_logits, teacher_logits, actions, *_ = problem(seed, scale=scale).values()
    student, teacher = compact_pair(student_logits, teacher_logits, actions, top_k)
    z = student_logits.detach().double().requires_grad_()
    dense = bucketed_divergence(z, teacher_logits, teacher_logits.topk(top_k).indices, beta)
    (d,) = torch.autograd.grad(dense.sum(), z)

    divergence = Divergence(beta)
    ours = divergence.terms(student, teacher).sum(-1)
    torch.testing.assert_close(ours, dense, rtol=1e-4, atol=1e-7)
    (by_autograd,) = torch.autograd.grad(ours.sum(), student_logits)
    in_closed_form = expanded(teacher_gradient(student, teacher, torch.ones(len(z)), divergence), student, z)
    # Relative to each token's own gradient, however small that is where the student is sure.
    beside_top = z.softmax(-1).sort().values[:, :-1].sum(-1)
    for vector in (by_autograd, in_closed_form):
        assert ((vector - d).norm(dim=-1) <= 1e-5 * d.norm(dim=-1) + 1e-6 * beside_top + 1e-13).all()


@pytest.mark.parametrize("beta", BETAS)
def test_equal_logits_give_exactly_zero_even_with_banned_tokens(beta):
    logits, _, actions, *_ = problem().values()
    logits = logits.detach().index_fill(1, torch.tensor([n for n in range(50) if n not in actions]), -torch.inf)
    student, teacher = compact_pair(logits, logits, actions, top_k=40)
    assert not Divergence(beta).terms(student, teacher).any()
    assert not teacher_gradient(student, teacher, torch.ones(24), Divergence(beta)).any()
