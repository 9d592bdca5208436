"""What is not supported stops the run, and names the setting to change."""

import pytest
import verl
from support import tiny
from support.config import GIFT, composed, grpo_overrides
from support.ranks import RankError
from support.reference import with_old_log_probs
from support.worker import ULYSSES, Actor, config_for, one_update, rollouts

from gift_verl.run.validation import validate


@pytest.fixture
def refusal(models, tmp_path):
    """The message with which the driver refuses a GRPO command plus GIFT and these overrides, or None."""

    def run(*overrides, rows=None, gpu=False):
        file = tiny.write_rows(tmp_path / "rows.parquet", rows or [tiny.data_row(1)])
        command = [override for override in grpo_overrides(models("qwen3")) if not (gpu and "runtime" in override)]
        try:
            validate(composed(*command, GIFT, f"data.train_files={file}", f"data.val_files={file}", *overrides))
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
        ("distillation.enabled=true", "Set distillation.enabled=false"),
        ("trainer.use_v1=false", "Set trainer.use_v1=true"),
        ("A.rollout.temperature=0", "rollout.temperature"),
        ("A.actor.ulysses_sequence_parallel_size=2", "does not shard sdpa attention"),
        ("A.actor.fsdp_config.ulysses_sequence_parallel_size=2", "does not shard sdpa attention"),
        *(
            (f"A.actor.policy_loss.loss_mode={name}", f"the {name} loss")
            for name in ("sapo", "geo_mean", "bypass_mode")
        ),
    ],
)
def test_settings(refusal, override, message):
    assert message in refusal(override)


@pytest.mark.parametrize("engine", ["megatron", "veomni", "torchtitan"])
def test_other_engines(refusal, engine):
    assert f"not on {engine}. Set model_engine=dp" in refusal(f"model_engine={engine}", gpu=True)


def test_an_untested_verl(refusal, monkeypatch):
    monkeypatch.setattr(verl, "__version__", "0.10.0")
    assert "pip install verl==0.9.1" in refusal()


def test_images(refusal):
    assert "data.image_key=images" in refusal(rows=[tiny.data_row(1, images=[{"path": "a.png"}])])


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
        ("cohere", [], "own logits differ"),
        ("granite", [], "own logits differ"),
        ("granite", ["A.rollout.dtype=bfloat16"], "own logits differ"),
        ("phi", [], "has a bias"),
        ("qwen3_untied", ["A.model.lora_rank=2", "A.model.target_modules=[q_proj,lm_head]"], "leave lm_head out"),
        ("qwen3", [*ULYSSES, "A.model.override_config.attn_implementation=shard_blind"], "does not shard shard_blind"),
    ],
)
def test_models_that_we_would_not_reproduce(ranks, models, name, overrides, message):
    with pytest.raises(RankError, match=message):
        ranks(2).run(_load, config_for(models(name), *overrides))


def test_a_model_that_takes_images(ranks, tmp_path):
    from transformers import LlavaConfig

    LlavaConfig(architectures=["LlavaForConditionalGeneration"]).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    with pytest.raises(RankError, match="does not support models that take images"):
        ranks(1).run(_load, config_for(tmp_path))


def test_a_capped_head_passes_in_bfloat16(ranks, models):
    assert ranks(1).run(_load, config_for(models("gemma2"), "A.rollout.dtype=bfloat16")) == [None]
