"""What is not supported stops the run, and names the setting to change."""

import re
from importlib.util import find_spec

import pytest
import torch
import verl
from support import tiny
from support.config import GIFT, grpo_overrides, quickly_composed
from support.ranks import RankError
from support.reference import with_old_log_probs
from support.worker import ULYSSES, Actor, config_for, one_update, rollouts

from gift_verl.model.passes import PlainForward
from gift_verl.run.validation import validate

ONE_ROW = "data.train_batch_size=1 A.actor.ppo_mini_batch_size=1"
GRADER = "reward.custom_reward_function.path=pkg://support.user_code"


@pytest.fixture
def refusal(models, tmp_path):
    """The message with which the driver refuses a GRPO command plus GIFT and these overrides, or None."""

    def run(*overrides, rows=None, gpu=False):
        file = tiny.write_rows(tmp_path / "rows.parquet", rows or [tiny.data_row(1)])
        command = [override for override in grpo_overrides(models("qwen3")) if not (gpu and "runtime" in override)]
        try:
            validate(
                quickly_composed(
                    *command, GIFT, GRADER, f"data.train_files={file}", f"data.val_files={file}", *overrides
                )
            )
        except SystemExit as stop:
            return str(stop)

    return run


def test_the_plain_command_passes(refusal):
    assert refusal() is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+gift.exit=3", "gift.exit is not a setting"),
        ("+gift.teacher.solution=x", "gift.teacher.solution is not a setting"),
        ("gift.exit_step=10", "gift.exit_step must be greater than"),
        ("gift.hold_steps=-1", "gift.hold_steps must be"),
        ("gift.hold_steps=1.5", "gift.hold_steps must be of type int"),
        ("gift.top_k=0", "gift.top_k must be"),
        ("gift.top_k=true", "gift.top_k must be of type int"),
        ("gift.coef=-1", "gift.coef must be"),
        ("gift.coef=nan", "gift.coef must be"),
        ("gift.score=best", "gift.score must be"),
        ("gift.score=math.pi", "gift.score must be a function"),
        ("gift.ablation.schedule=fast", "gift.ablation.schedule must be"),
        ("A.model.path=/absent/model", "actor_rollout_ref.model.path cannot be loaded"),
        ("reward.custom_reward_function.path=absent.py", "reward.custom_reward_function cannot be loaded"),
        ("gift.chunk_size=0", "gift.chunk_size must be"),
        ("gift.teacher.kind=oracle", "one of live, frozen, ema"),
        ("gift.teacher.show=all", "one of solution, answer"),
        ("gift.teacher.ema_decay=1", "gift.teacher.ema_decay must be"),
        ("gift.teacher.template='{{ question }}'", "must use {{ solution }}"),
        ("gift.teacher.template='{{ question }}{{ proof }}'", "uses ['proof']"),
        ("gift.teacher.template='{{ question'", "gift.teacher.template cannot be read"),
        ("gift.teacher.template_file=absent.jinja", "gift.teacher.template_file cannot be read"),
        ("gift.teacher.max_prompt_length=20000", "Raise gift.teacher.max_token_len_per_gpu"),
        ("A.model.lora_adapter_path=adapter", "Set actor_rollout_ref.model.lora_rank"),
        ("gift.teacher=3", "gift.teacher is a group of settings"),
        ("gift.exit_step=120%", "gift.exit_step must be of type int and at least 0, or a share"),
        ("gift.divergence=js", "gift.divergence must be one of forward_kl, reverse_kl, jsd"),
        ("gift.algorithm=best", "gift.algorithm must be one of gift, opsd, rlsd, sdpo, or the import path"),
        ("gift.algorithm=math.pi", "must be a subclass of"),
        ("+gift.options.mix=0.1", "gift.options.mix is not a setting"),
        ("gift.teacher.show=nothing", "Set gift.teacher.model_path"),
        ("gift.teacher.show=[nothing,answer]", "Put it last"),
        ("gift.teacher.show=sibling", "Raise actor_rollout_ref.rollout.n"),
        ("gift.teacher.model_path=/absent/model", "gift.teacher.model_path cannot be loaded"),
        ("gift.teacher.feedback_template='{{ question }}'", "must use {{ feedback }}"),
        ("reward.custom_reward_function.path=null", "no grader for rows whose data_source is sums"),
        (
            "A.model.override_config.attn_implementation=flash_attention_3",
            "flash_attn_interface, which is not installed",
        ),
        ("A.model.override_config.attn_implementation=fast", "knows no attention called fast"),
        ("distillation.enabled=true", "Set distillation.enabled=false"),
        ("trainer.use_v1=false", "Set trainer.use_v1=true"),
        ("A.rollout.temperature=0", "rollout.temperature"),
        ("A.actor.ulysses_sequence_parallel_size=2", "does not shard packed_rows attention"),
        ("A.actor.fsdp_config.ulysses_sequence_parallel_size=2", "does not shard packed_rows attention"),
        *(
            (f"A.actor.policy_loss.loss_mode={name}", f"the {name} loss")
            for name in ("sapo", "geo_mean", "bypass_mode")
        ),
    ],
)
def test_settings(refusal, override, message):
    assert message in refusal(override)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("gift.algorithm=sdpo gift.score=random", "gift.score changes GIFT's selection"),
        ("gift.algorithm=rlsd +gift.options.mix=2", "gift.options.mix must be less than or equal to 1"),
        ("gift.teacher.kind=ema gift.teacher.model_path=other", "Set gift.teacher.kind=frozen"),
        ("gift.teacher.show=sibling gift.teacher.prompt_key=mine", "Set gift.teacher.prompt_key=null"),
        ("gift.teacher.show=sibling A.rollout.n=4 algorithm.rollout_correction.bypass_mode=true", "bypass_mode skips"),
        ("gift.teacher.show=feedback reward.custom_reward_function.path=null", "the built-in ones return none"),
        (
            "gift.hold_steps=50% gift.exit_step=0.5 trainer.total_training_steps=20 " + ONE_ROW,
            "in a run of 20 steps",
        ),
        (
            "gift.exit_step=81% trainer.total_training_steps=99 " + ONE_ROW,
            "Raise trainer.total_epochs",
        ),
        ("A.model.lora_rank=2 A.model.target_modules=[q_proj,lm_head]", "leave lm_head out"),
        ("A.model.path=MODEL:qwen3_next", "use_remove_padding=false"),
        ("gift.teacher.model_path=MODEL:qwen3_next", "The model of gift.teacher.model_path lets one packed row"),
        (
            "A.model.path=MODEL:gemma3 gift.teacher.model_path=MODEL:qwen3",
            "differs in 4 tokens: '<|image_pad|>' is 260",
        ),
        (f"A.model.path=MODEL:gemma3 {' '.join(ULYSSES)}", "has a vision tower"),
    ],
)
def test_combinations(refusal, models, overrides, message):
    assert message in refusal(*re.sub(r"MODEL:(\w+)", lambda name: models(name[1]), overrides).split())


def test_a_command_that_names_no_attention_asks_for_flash_attention(refusal):
    message = refusal("A.rollout.name=vllm", gpu=True)
    assert find_spec("flash_attn") or ("needs the package flash_attn" in message and "=packed_rows" in message)


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        ([], "the run ends at step 30, before the teacher leaves at step 78"),
        (["trainer.total_epochs=1000"], "the teacher runs for only 77 of 1000 steps"),
        (["gift.exit_step=81%", "A.model.use_liger=true"], "env_vars.LIGER_KERNEL_IMPL_ROPE=nvidia-triton"),
        (
            ["gift.exit_step=81%", "gift.teacher.show=[solution,answer]", "gift.teacher.solution_key=typo"],
            "typo is empty",
        ),
        (["gift.hold_steps=10%", "gift.exit_step=81%"], None),
    ],
)
def test_warnings(refusal, capsys, overrides, warning):
    assert refusal(*ONE_ROW.split(), *overrides) is None
    said = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Warning: ")]
    assert [warning in line for line in said] == [True] * (warning is not None)


def test_an_end_token_that_does_not_stop_sampling(refusal, capsys, tmp_path):
    folder = tiny.save_model("qwen3", tmp_path / "model")
    (folder / "chat_template.jinja").write_text(tiny.CHAT_TEMPLATE.replace("<|im_end|>", "</think>"))
    assert refusal(f"A.model.path={folder}") is None
    assert "ends a reply with '</think>', but sampling stops only at ['<|im_end|>']" in capsys.readouterr().err


def test_a_checkpoint_that_would_lack_trained_weights(refusal, tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"modules_to_save": ["norm"]}')
    adapter = [f"A.model.lora_adapter_path={tmp_path}", "A.model.lora_rank=2"]
    assert refusal(*adapter) is None
    assert "save_lora_only=false" in refusal(*adapter, "+A.actor.checkpoint.save_lora_only=true")


def test_rows_without_solutions_suit_siblings(refusal):
    assert refusal("gift.teacher.show=sibling", "A.rollout.n=4", rows=[tiny.data_row(1, solution=None)]) is None


@pytest.mark.parametrize("engine", ["megatron", "veomni", "torchtitan"])
def test_other_engines(refusal, engine):
    assert f"not on {engine}. Set model_engine=dp" in refusal(f"model_engine={engine}", gpu=True)


def test_an_untested_verl(refusal, monkeypatch):
    monkeypatch.setattr(verl, "__version__", "0.10.0")
    assert "pip install verl==0.9.1" in refusal()


def test_images(refusal):
    assert "data.image_key=images" in refusal(rows=[tiny.data_row(1, images=[{"path": "a.png"}])])
    late = [*(tiny.data_row(n, videos=[]) for n in range(600)), tiny.data_row(600, videos=["a.mp4"])]
    assert "data.video_key=videos" in refusal(rows=late)
    assert "data.video_key=videos" in refusal("gift.ablation.schedule=none", rows=late)
    assert refusal(rows=late[:-1]) is None


def test_an_absent_solution_field_lists_the_fields_that_exist(refusal):
    rows = [tiny.data_row(1, extra_info={"answer": "1 + 1 is 2"})]
    message = refusal(rows=rows)
    assert "gift.teacher.solution_key=extra_info.solution is not a field" in message
    assert "reward_model.ground_truth, extra_info.answer" in message
    assert refusal("gift.teacher.solution_key=extra_info.answer", rows=rows) is None
    assert refusal("gift.teacher.show=answer", rows=rows) is None
    assert "gift.teacher.answer_key=final is not a field" in refusal("gift.teacher.answer_key=final")


def test_one_solution_is_enough_and_none_is_not(refusal):
    empty = [tiny.data_row(index, solution=" " if index % 2 else None) for index in range(600)]
    assert "is empty in every training row" in refusal(rows=empty)
    assert refusal(rows=[*empty, tiny.data_row(1)]) is None


def test_a_dataset_class_may_supply_the_solution(refusal):
    custom = ["data.custom_cls.path=pkg://support.user_code", "data.custom_cls.name=HintedDataset"]
    assert refusal(*custom, "gift.teacher.solution_key=hint") is None
    assert "hint" in refusal(*custom, "gift.teacher.solution_key=tip")


def test_rows_that_reach_the_actor_without_the_field_stop_the_first_update(ranks, models):
    config = config_for(models("qwen3"), "gift.teacher.solution_key=extra_info.proof")
    with pytest.raises(RankError, match=r"extra_info\.proof is not a field.*extra_info\.solution"):
        ranks(2).run(one_update, config, with_old_log_probs(config, rollouts()), 1)


def _load(config):
    Actor(config)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("qwen3_next", [], "use_remove_padding=false"),
        ("qwen3_untied", ["A.model.lora_rank=2", "A.model.target_modules=[q_proj,lm_head]"], "leave lm_head out"),
        ("qwen3", [*ULYSSES, "A.model.override_config.attn_implementation=shard_blind"], "does not shard shard_blind"),
    ],
)
def test_models_that_we_would_not_reproduce(ranks, models, name, overrides, message):
    with pytest.raises(RankError, match=message):
        ranks(2).run(_load, config_for(models(name), *overrides))


def test_logits_that_the_model_changes_in_an_unknown_way():
    model = tiny.model("qwen3")
    forward = PlainForward(model)
    model.register_forward_hook(
        lambda module, args, output: setattr(output, "logits", output.logits.clamp(-9, 9)), prepend=True
    )
    with pytest.raises(ValueError, match="own logits differ"):
        forward.tap.verify(lambda: model(torch.arange(1, 9)[None]))


@pytest.mark.parametrize("name", ["gemma2", "cohere", "granite", "phi"])
def test_a_capped_scaled_or_biased_head_passes_in_bfloat16(ranks, models, name):
    assert ranks(1).run(_load, config_for(models(name), "A.rollout.dtype=bfloat16")) == [None]
