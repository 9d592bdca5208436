"""The gradients through verl's worker on one rank of each device, with the kernels and offloads that a GPU run uses."""

import pytest
from support.reference import assert_matches_reference, distance, reference_update, with_old_log_probs
from support.worker import config_for, one_update, rollouts

FSDP = "A.actor.fsdp_config"
COMPILED = f"{FSDP}.use_torch_compile=true"  # has an effect on CUDA only
OFFLOAD = [f"{FSDP}.param_offload=true", f"{FSDP}.optimizer_offload=true"]
CASES = {
    "untied": ("qwen3_untied", []),
    "FSDP1": ("qwen3", ["A.actor.strategy=fsdp"]),
    "LoRA, adapter off": ("qwen3", ["A.model.lora_rank=4", "gift.teacher.kind=frozen"]),
    "offload, live": ("qwen3", OFFLOAD),
    "offload, frozen": ("qwen3", [*OFFLOAD, "gift.teacher.kind=frozen"]),
    "offload, EMA": ("qwen3", [*OFFLOAD, "gift.teacher.kind=ema"]),
    "activation offload, untied": ("qwen3_deep", ["A.model.enable_activation_offload=true"]),
    "activation offload, FSDP1": ("qwen3_deep", ["A.model.enable_activation_offload=true", "A.actor.strategy=fsdp"]),
}


ALSO_ON_A_CPU = [
    "offload, EMA",
    "activation offload, untied",
    "activation offload, FSDP1",
]  # test_gradients has the rest


@pytest.mark.parametrize(
    ("device", "case"),
    [
        *(("cpu", case) for case in ALSO_ON_A_CPU),
        *(pytest.param("cuda", case, marks=pytest.mark.cuda) for case in CASES),
    ],
)
def test_gradients_on_one_rank(ranks, models, device, case):
    name, overrides = CASES[case]
    assert_matches_reference(ranks(1, device), config_for(models(name), COMPILED, *overrides), rollouts())


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["live", "frozen", "ema"])
def test_the_offload_policy(ranks, models, kind):
    config = config_for(models("qwen3"), f"{FSDP}.offload_policy=true", f"gift.teacher.kind={kind}")
    assert_matches_reference(ranks(1, "cuda"), config, rollouts())


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["qwen3", "olmo3"])
def test_bfloat16_which_takes_the_flash_kernel(ranks, models, name):
    config = config_for(models(name), "A.rollout.dtype=bfloat16", "A.actor.policy_loss.loss_mode=gpg")
    rows = with_old_log_probs(config, rollouts())
    (ours,) = ranks(1, "cuda").run(one_update, config, rows, 1)
    expected, _ = reference_update(config, ours["weights"], rows, [ours["sub_batches"]], 1)
    assert distance(ours["gradients"], expected) < 0.1
