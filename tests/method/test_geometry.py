import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.tokens import ENTRY_POINTS, gradient, problem

from gift_verl import gift_loss, gradient_geometry
from gift_verl.method.dense import dense_gradients, dense_kl, expanded
from gift_verl.method.from_logits import compact_pair
from gift_verl.method.geometry import rl_gradient, teacher_gradient
from gift_verl.method.policy import Grpo

VOCAB = 300


@pytest.mark.parametrize("top_k", [1, 2, 100, VOCAB])
@pytest.mark.parametrize("scale", [0.01, 2.0, 25.0], ids=["flat", "usual", "very peaked"])
@given(seed=st.integers(0, 10**6))
def test_r_d_a_and_b_equal_dense_float64_autograd(seed, scale, top_k):
    inputs = problem(seed, vocab=VOCAB, scale=scale)
    student_logits, teacher_logits, actions, old, advantages, _ = inputs.values()
    weights = 0.5 + torch.rand(len(actions), generator=torch.Generator().manual_seed(seed))
    r, d = dense_gradients(student_logits, teacher_logits, actions, old, advantages, weights, top_k)

    # Where p and q nearly agree, d is limited by float32 in the mass beside the likeliest token (not in 1).
    beside_top = 1 - student_logits.detach().double().softmax(-1).amax(-1)
    floor = 1e-6 * beside_top / (VOCAB**0.5 if scale < 1 else 1) + 1e-13  # and the dense reference's own rounding

    def assert_close(ours, exact, size):
        assert ((ours - exact).reshape(len(size), -1).norm(dim=-1) <= 1e-5 * size + floor).all()

    student, teacher = compact_pair(student_logits, teacher_logits, actions, top_k)
    grpo = Grpo(valid=inputs["valid"], advantages=advantages, old_log_probs=old, weights=weights, total_valid_tokens=1)
    c = grpo.rl_scale(student.action_log_probs)
    assert_close(expanded(rl_gradient(student, c), student, student_logits), r, r.norm(dim=-1))
    assert_close(expanded(teacher_gradient(student, teacher, weights), student, student_logits), d, d.norm(dim=-1))

    geometry = gradient_geometry(**inputs, top_k=top_k, rollout_weights=weights)
    counted = (r.norm(dim=-1) > 1e-8) & (d.norm(dim=-1) > 1e-8)
    unit = r / r.norm(dim=-1, keepdim=True)
    a = (d * unit).sum(-1)
    assert torch.equal(geometry.eligible, d.norm(dim=-1) > 1e-8)
    assert_close(geometry.parallel, a.where(counted, 0), d.norm(dim=-1))
    assert_close(geometry.orthogonal, (d - a[:, None] * unit).norm(dim=-1).where(counted, 0), d.norm(dim=-1))


def distillation_alone(entry, student, teacher, **settings):
    zeros = torch.zeros(len(student))
    return entry(student.requires_grad_(), teacher, zeros.long(), zeros, zeros, zeros == 0, coverage=1, **settings)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_the_tail_keeps_the_kl_positive(entry):
    student, teacher = torch.tensor([[0.5, 0.4, 0.1]]).log(), torch.tensor([[0.4, 0.3 + 1e-6, 0.3]]).log()
    result = distillation_alone(entry, student, teacher, top_k=2)
    assert result.loss.item() == pytest.approx(0.1540, abs=1e-4)
    torch.testing.assert_close(gradient(result, student), torch.tensor([[0.1, 0.1, -0.2]]))


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_a_tail_far_below_float32_rounding(entry):
    student, teacher = torch.tensor([[0.0, -40, -40, -40]]), torch.tensor([[0.4, 0.3, 0.15, 0.15]]).log()
    compact, _ = compact_pair(student, teacher, torch.tensor([0]), top_k=2)
    assert compact.bucket_log_probs[0, -1].item() == pytest.approx(-40 + math.log(2))
    ours = gradient(distillation_alone(entry, student, teacher, top_k=2), student)
    (exact,) = torch.autograd.grad(dense_kl(student, teacher, torch.tensor([[0, 1]])).sum(), student)
    torch.testing.assert_close(ours, exact)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("junk", [-math.inf, math.inf, math.nan])
def test_padding_may_hold_anything(entry, junk):
    clean = {name: value.detach()[:16] for name, value in problem().items()}
    clean["student_logits"].requires_grad_()
    dirty = {name: value.detach().clone() for name, value in problem().items()}
    for value in dirty.values():
        value[16:] = junk if value.is_floating_point() else 0
    dirty["actions"][-1] = -100
    dirty = {name: value.unflatten(0, (3, 8)) for name, value in dirty.items()}
    dirty["student_logits"].requires_grad_()

    expected, result = (entry(*inputs.values(), coverage=0.5, top_k=5) for inputs in (clean, dirty))
    ours = gradient(result, dirty["student_logits"])
    assert result.loss == expected.loss
    assert result.mask.shape == (3, 8)
    assert torch.equal(ours[:2].flatten(0, 1), gradient(expected, clean["student_logits"]))
    assert not ours[2].any() and not result.mask[2].any() and not result.geometry.score[2].any()


@pytest.mark.parametrize("top_k", [3, 10, 30, 100])
def test_banned_tokens_are_as_if_absent(top_k):
    small = problem(vocab=10)
    banned = dict(small)
    for name in ("student_logits", "teacher_logits"):
        banned[name] = torch.nn.functional.pad(small[name], (0, 40), value=-math.inf)
    expected, result = (gift_loss(**inputs, coverage=0.5, top_k=top_k) for inputs in (small, banned))
    torch.testing.assert_close(result.loss, expected.loss)
    torch.testing.assert_close(result.geometry.score, expected.geometry.score)
    ours = gradient(result, banned["student_logits"])
    torch.testing.assert_close(ours[:, :10], gradient(expected, small["student_logits"]))
    assert not ours[:, 10:].any()


@pytest.mark.parametrize("temperature", [1.0, 0.7])
def test_identical_bfloat16_logits_give_no_kl_and_nothing_eligible(temperature):
    inputs = problem(tokens=8, vocab=151_936, scale=14.0)
    inputs["student_logits"] = inputs["teacher_logits"] = inputs["student_logits"].clamp(-60, 60).bfloat16()
    result = gift_loss(**inputs, coverage=1, temperature=temperature)
    assert result.metrics["kl"] == 0
    assert not result.geometry.eligible.any()


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_temperature_divides_both_sides(entry):
    inputs = problem()
    student, teacher, *others = inputs.values()
    ours = entry(student, teacher, *others, coverage=0.5, top_k=5, temperature=0.7)
    divided = gift_loss(student / 0.7, teacher / 0.7, *others, coverage=0.5, top_k=5)
    torch.testing.assert_close(ours.geometry.score, divided.geometry.score)
    torch.testing.assert_close(gradient(ours, student), gradient(divided, student))


def test_only_the_student_gets_a_gradient():
    inputs = problem()
    frozen = [inputs[name].requires_grad_() for name in ("teacher_logits", "old_log_probs", "advantages")]
    weights = torch.ones(24, requires_grad=True)
    result = gift_loss(**inputs, coverage=0.5, rollout_weights=weights)
    result.loss.backward()
    assert [tensor.grad for tensor in (*frozen, weights)] == [None] * 4
    assert not result.geometry.score.requires_grad


def test_the_geometry_can_be_read_in_inference_mode():
    with torch.inference_mode():
        geometry = gradient_geometry(**problem())
    assert torch.equal(geometry.score, gradient_geometry(**problem()).score)
