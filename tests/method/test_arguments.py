import math
import subprocess
import sys

import pytest
import torch
from support.tokens import ENTRY_POINTS, gradient, problem

from gift_verl import CoverageScheduler, exact_quota_mask, gift_loss, linear_gift_loss


def spoiled(value):
    def spoil(tensor):
        tensor = tensor.detach().clone()
        tensor[3] = value
        return tensor

    return spoil


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize(
    ("name", "change"),
    [
        *(
            (name, lambda tensor: tensor[1:])
            for name in ("teacher_logits", "actions", "old_log_probs", "advantages", "valid")
        ),
        *((name, spoiled(math.nan)) for name in ("student_logits", "teacher_logits", "old_log_probs", "advantages")),
        ("student_logits", spoiled(math.inf)),
        ("teacher_logits", spoiled(-math.inf)),
        ("student_logits", lambda tensor: tensor[0]),
        ("actions", spoiled(50)),
        ("actions", spoiled(-1)),
        ("actions", torch.Tensor.float),
        ("valid", lambda tensor: tensor * 0.5),
    ],
)
def test_a_bad_tensor_is_named(entry, name, change):
    inputs = problem()
    inputs[name] = change(inputs[name])
    with pytest.raises(ValueError, match="^" + name.replace("_logits", "_(logits|hidden)")):
        entry(*inputs.values(), coverage=0.5, top_k=5)


@pytest.mark.parametrize("name", ["student_logits", "teacher_logits"])
@pytest.mark.parametrize("column", range(0, 50, 7))
def test_a_single_nan_logit_is_found(name, column):
    inputs = {key: value.detach() for key, value in problem().items()}
    inputs[name][3, column] = math.nan
    with pytest.raises(ValueError, match=f"^{name}"):
        gift_loss(**inputs, coverage=0.5, top_k=5)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize(
    "setting",
    [
        *({"coverage": value} for value in (-0.1, 1.1, math.nan, "half")),
        *({"rollout_weights": value} for value in (torch.ones(3), -torch.ones(24), torch.full((24,), math.nan))),
        {"top_k": 0},
        {"temperature": 0},
        {"coef": -1},
        {"clip_ratio_c": 0.5},
        {"total_valid_tokens": 0},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(entry, setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))}"):
        entry(*problem().values(), **{"coverage": 0.5, **setting})


@pytest.mark.parametrize("weight", [torch.ones(50, 3), torch.ones(50), torch.full((50, 50), math.nan)])
def test_a_bad_head_is_named(weight):
    student, teacher, *others = problem().values()
    with pytest.raises(ValueError, match="head_weight"):
        linear_gift_loss(student, teacher, weight, *others, coverage=0.5)


def test_an_infinite_kl_is_refused():
    inputs = {key: value.detach() for key, value in problem().items()}
    inputs["student_logits"][0, inputs["teacher_logits"][0].argmax()] = -math.inf
    with pytest.raises(ValueError, match="KL is infinite"):
        gift_loss(**inputs, coverage=1)


def test_the_quota_names_its_bad_argument():
    everything = torch.ones(4, dtype=torch.bool)
    with pytest.raises(ValueError, match=r"^eligible"):
        exact_quota_mask(torch.zeros(4), everything[1:], everything, 0.5)
    with pytest.raises(ValueError, match=r"^score"):
        exact_quota_mask(torch.full((4,), math.nan), everything, everything, 0.5)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("top_k", [1, 100])
def test_no_valid_token_gives_zero_loss_and_gradient(entry, top_k):
    inputs = problem(vocab=400) | {"valid": torch.zeros(24, dtype=torch.bool)}
    result = entry(*inputs.values(), coverage=0.5, top_k=top_k)
    assert result.loss == 0
    assert not gradient(result, inputs["student_logits"]).any()


def test_the_library_needs_torch_alone():
    code = (
        "import sys, gift_verl; assert 'torch' not in sys.modules; from gift_verl import *; diagnostic(1);"
        "assert not {'verl', 'ray', 'transformers', 'hydra'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_coverage_zero_needs_no_teacher(entry):
    student, teacher, *others = problem().values()
    alone, taught = (entry(student, one, *others, coverage=0) for one in (None, teacher))
    torch.testing.assert_close(gradient(alone, student), gradient(taught, student))
    assert not alone.mask.any()
    with pytest.raises(ValueError, match=r"teacher_\w+ may be None only at coverage 0"):
        entry(student, None, *others, coverage=0.5)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_inference_mode_gives_the_same_loss(entry):
    expected = entry(*problem().values(), coverage=0.5)
    with torch.inference_mode():
        result = entry(*problem().values(), coverage=0.5)
    assert result.loss == expected.loss and torch.equal(result.mask, expected.mask)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_an_unknown_keyword_is_the_functions_own(entry):
    with pytest.raises(TypeError, match=r"gift_loss\(\) got an unexpected keyword argument 'topk'"):
        entry(*problem().values(), coverage=0.5, topk=3)


def test_the_scheduler_takes_its_documented_arguments_in_order():
    assert CoverageScheduler(lambda step: 1 / step, 4, 2).coverage == 0.25
