"""Expected values from 80-digit arithmetic, and four plausible wrong methods that must give something else."""

import json
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from support.tokens import ARGUMENTS, ENTRY_POINTS, gradient, problem

from gift_verl import exact_quota_mask, gift_loss, gradient_geometry
from gift_verl.method.dense import dense_gradients, dense_kl

CASES = json.loads((Path(__file__).parents[1] / "cases" / "gift_loss.json").read_text())


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, entry):
    inputs = [torch.tensor(case[name]) for name in ARGUMENTS]
    student = inputs[0].requires_grad_()
    weights = None if case["rollout_weights"] is None else torch.tensor(case["rollout_weights"])
    settings = {"top_k": case["top_k"], "rollout_weights": weights}
    result = entry(*inputs, coverage=Fraction(*case["coverage"]), **settings)
    expected = {name: torch.tensor(value) for name, value in case["expected"].items()}

    assert student.dtype == result.loss.dtype == torch.float32
    assert torch.equal(result.mask, expected["mask"])
    for geometry in (result.geometry, gradient_geometry(*inputs, **settings)):
        assert torch.equal(geometry.eligible, expected["eligible"])
        for name in ("parallel", "orthogonal", "score"):
            torch.testing.assert_close(getattr(geometry, name), expected[name].float(), rtol=2e-5, atol=1e-12)
    torch.testing.assert_close(result.loss, expected["loss"], rtol=1e-5, atol=1e-9)
    errors = (gradient(result, student) - expected["logit_grad"]).norm(dim=-1)
    assert (errors <= 1e-5 * expected["logit_grad"].norm(dim=-1) + 1e-30).all()


class TestNegativeControls:
    TOP_K, COVERAGE = 5, Fraction(7, 8)

    @pytest.fixture(autouse=True)
    def solve(self):
        self.inputs = problem(seed=1, tokens=64)
        self.student, self.teacher, *_, self.valid = self.inputs.values()
        self.ours = gift_loss(**self.inputs, coverage=self.COVERAGE, top_k=self.TOP_K)
        self.gradient = gradient(self.ours, self.student).double()
        self.r, self.d = dense_gradients(*list(self.inputs.values())[:5], torch.ones(64), self.TOP_K)
        self.mask = self.ours.mask[:, None]

    def off_by(self, other):
        return ((other - self.gradient).norm() / self.gradient.norm()).item()

    def test_the_right_method_agrees(self):
        assert self.off_by((self.r + self.mask * self.d) / 64) < 1e-6

    def test_dividing_by_the_selected_count(self):
        assert self.off_by(self.r / 64 + self.mask * self.d / self.mask.sum()) > 0.01

    def test_projecting_the_teacher_gradient(self):
        unit = torch.nn.functional.normalize(self.r, dim=-1)
        projected = self.d - (self.d * unit).sum(-1, keepdim=True).clamp(max=0) * unit
        assert self.off_by((self.r + self.mask * projected) / 64) > 0.01

    def test_dropping_every_conflict(self):
        safe = self.mask & (self.ours.geometry.parallel >= 0)[:, None]
        assert self.off_by((self.r + safe * self.d) / 64) > 0.01

    def test_geometry_in_bucket_space(self):
        top = self.teacher.topk(self.TOP_K).indices
        r, d = (torch.cat([g.gather(1, top), -g.gather(1, top).sum(-1, keepdim=True)], -1) for g in (self.r, self.d))
        unit = torch.nn.functional.normalize(r, dim=-1)
        a = (d * unit).sum(-1)
        score = torch.where(a < 0, a, (d - a[:, None] * unit).norm(dim=-1)) * (r.norm(dim=-1) > 0)
        assert not torch.allclose(score.float(), self.ours.geometry.score, rtol=0.05)
        quotas = [Fraction(count, 64) for count in range(64)]
        masks = (
            [exact_quota_mask(s, self.valid, self.valid, quota) for quota in quotas]
            for s in (score, self.ours.geometry.score)
        )
        assert not torch.equal(*map(torch.stack, masks))

    def test_the_loss_holds_the_masked_kl_over_all_valid_tokens(self):
        kl = dense_kl(self.student, self.teacher, self.teacher.topk(self.TOP_K).indices)
        assert self.ours.metrics["distillation_loss"] == pytest.approx((kl * self.ours.mask).sum().item() / 64)
