import pytest
from support.config import composed
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.config import HFModelConfig, RolloutConfig

from gift_verl.report.log import RunLog
from gift_verl.run.recipes import recipe_names
from gift_verl.run.validation import validate
from gift_verl.tasks import counting


@pytest.mark.parametrize("runtime", ["gpu", "cpu"])
@pytest.mark.parametrize("name", recipe_names())
def test_every_config_passes_verls_validation_and_its_vllm_servers_parse(models, tmp_path, name, runtime):
    counting.write_problems(file := tmp_path / "train.parquet", tmp_path / "held_out.parquet", 8, 8)
    data = [f"data.{key}_files={file}" for key in ("train", "val")]
    config = composed(f"runtime={runtime}", f"A.model.path={models('qwen3')}", *data, name=name)
    validate(config)
    assert isinstance(omega_conf_to_dataclass(config.actor_rollout_ref.rollout), RolloutConfig)
    assert isinstance(omega_conf_to_dataclass(config.actor_rollout_ref.model, HFModelConfig), HFModelConfig)


@pytest.mark.parametrize("name", ["qwen3_1_7b", "qwen3_4b", "qwen3_8b", "olmo3_7b_think", "knights_knaves"])
def test_what_the_paper_takes_from_verls_defaults_still_holds(name):
    config = composed(name=name)
    actor, model = config.actor_rollout_ref.actor, config.actor_rollout_ref.model
    assert (actor.clip_ratio_low, actor.clip_ratio_high, actor.clip_ratio_c) == (0.2, 0.2, 3.0)
    assert (actor.loss_agg_mode, actor.entropy_coeff, actor.use_kl_loss) == ("token-mean", 0, False)
    assert (model.use_remove_padding, model.enable_gradient_checkpointing, model.lora_rank) == (True, True, 0)
    assert config.trainer.nnodes * config.trainer.n_gpus_per_node == 32


def test_the_log_keeps_every_whole_line_of_every_attempt(tmp_path):
    log = RunLog(tmp_path)
    log.live_file.write_text('{"step": 1, "data": {"a": 1}}\n')
    log.collect()
    log.live_file.write_text('{"step": 1, "data": {"a": 1}}\n{"step": 2, "data": {"a": 2}}\n{"step": 3, "da')
    RunLog(tmp_path).close_attempt()
    log.live_file.write_text('{"step": 2, "data": {"a": 20}}\n')
    RunLog(tmp_path).close_attempt()
    assert len(log.file.read_text().splitlines()) == 3
    assert RunLog(tmp_path).steps() == {1: {"a": 1}, 2: {"a": 20}}
