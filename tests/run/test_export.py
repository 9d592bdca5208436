import json
import shutil

import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import load_file, save_file
from support import tiny
from support.checkpoints import assert_gives, save_adapter, trained
from support.worker import config_for
from transformers import AutoTokenizer, GenerationConfig

from gift_verl.plugin.rebuild_record import RECORD
from gift_verl.run.export import export

LORA = "A.model.lora_rank=4"
LORA_ONLY = [LORA, "+A.actor.checkpoint.save_lora_only=true"]
FSDP1 = "A.actor.strategy=fsdp"
ONE_ROW_AT_A_TIME = "A.model.use_remove_padding=false"


@pytest.fixture
def step(tmp_path):
    return tmp_path / "run" / "global_step_1"


@pytest.fixture
def train(ranks, step):
    """Saves a disturbed actor in `step`, and gives its log-probs."""

    def run(model, *overrides, gift="default", count=2):
        config = config_for(model, ONE_ROW_AT_A_TIME, *overrides, gift=gift)
        OmegaConf.save(config, step.parents[1] / "settings.yaml")
        return ranks(count).run(trained, config, step)[0]

    return run


@pytest.fixture
def exported(step, tmp_path):
    def run(**options):
        export(step, tmp_path / "model", **{"dtype": "float32"} | options)
        return tmp_path / "model"

    return run


@pytest.fixture
def refused(exported, tmp_path):
    def run(message, **options):
        before = sorted(tmp_path.rglob("*"))
        with pytest.raises(ValueError, match=message):
            exported(**options)
        assert sorted(tmp_path.rglob("*")) == before

    return run


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("qwen3_untied", [FSDP1]),
        ("qwen3", [*LORA_ONLY, "A.actor.fsdp_config.fsdp_size=1"]),
        ("qwen3", ["A.actor.checkpoint.save_contents=[model,hf_model]"]),
        ("qwen3_moe", []),
        ("qwen3_moe", [LORA]),
        ("qwen3", LORA_ONLY),
        ("qwen3_untied", [*LORA_ONLY, FSDP1]),
        ("qwen3", [LORA, "A.model.target_modules=[embed_tokens,q_proj]"]),
    ],
)
def test_an_export_gives_the_actors_log_probs(train, exported, models, name, overrides):
    expected = train(models(name), *overrides)
    assert_gives(exported(), expected)


@pytest.mark.parametrize(
    ("name", "lora"),
    [
        *((name, []) for name in (*tiny.WITH_VISION_TOWER, "granite", "cohere", "phi")),
        ("qwen3_5", [LORA]),
        ("gemma3", [LORA]),
    ],
)
def test_each_family_exports_from_stock_verl(train, exported, models, tmp_path, name, lora):
    expected = train(models(name), *lora, gift=False, count=2 if name in tiny.WITH_VISION_TOWER else 1)
    folder = exported(run_config=tmp_path / "settings.yaml")
    assert_gives(folder, expected)
    assert (folder / "preprocessor_config.json").exists() == (name in tiny.WITH_VISION_TOWER)
    assert load_file(folder / "model.safetensors").keys() == load_file(f"{models(name)}/model.safetensors").keys()


@pytest.mark.parametrize(
    ("adapter", "overrides"),
    [
        ({"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 64}}, [LORA]),
        ({"use_rslora": True}, LORA_ONLY),
        ({"use_dora": True}, [LORA]),
        ({"init_lora_weights": "pissa"}, [LORA]),
        ({"modules_to_save": ["norm"]}, [LORA]),
    ],
)
def test_an_adapter_exports_with_all_its_settings(train, exported, models, tmp_path, adapter, overrides):
    start = save_adapter(models("qwen3"), tmp_path / "adapter", **adapter)
    expected = train(models("qwen3"), *overrides, f"A.model.lora_adapter_path={start}")
    shutil.rmtree(start)
    assert_gives(exported(), expected)


@pytest.mark.parametrize(
    ("adapter", "overrides", "message"),
    [
        ({"modules_to_save": ["norm"]}, LORA_ONLY, "norm.*was trained, but .*save_lora_only"),
        ({"lora_bias": True}, [LORA], "cannot be merged"),
    ],
)
def test_an_adapter_that_cannot_be_reproduced_is_refused(train, refused, models, tmp_path, adapter, overrides, message):
    start = save_adapter(models("qwen3"), tmp_path / "adapter", **adapter)
    train(models("qwen3"), *overrides, f"A.model.lora_adapter_path={start}")
    refused(message)


def test_an_adapter_alone_is_refused_once_its_base_model_has_changed_or_gone(train, refused, tmp_path):
    base = tiny.save_model("qwen3", tmp_path / "base")
    train(base, *LORA_ONLY)
    weights = load_file(base / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"][3, 3] *= 1.1
    save_file(weights, base / "model.safetensors")
    refused("no longer has the weights")
    shutil.rmtree(base)
    refused("base model .* cannot be loaded")


def test_the_default_is_bfloat16_with_tied_embeddings_and_no_named_attention(train, models, step, tmp_path):
    expected = train(models("qwen3"), count=1)
    saved = step / "actor/huggingface/config.json"
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"attn_implementation": "known_only_in_training"}))
    (folder := tmp_path / "empty").mkdir()
    inode = folder.stat().st_ino
    export(step, folder)
    assert folder.stat().st_ino == inode
    assert tiny.load_model(folder).dtype == torch.bfloat16
    assert "lm_head.weight" not in load_file(folder / "model.safetensors")
    assert "attn_implementation" not in (folder / "config.json").read_text()
    assert AutoTokenizer.from_pretrained(folder).chat_template == tiny.CHAT_TEMPLATE
    assert_gives(folder, expected, tolerance=0.1)


@pytest.mark.parametrize("with_record", [True, False])
def test_a_generation_config_that_transformers_will_not_save_is_kept(train, exported, refused, tmp_path, with_record):
    base = tiny.save_model("qwen3", tmp_path / "base")
    (base / "generation_config.json").write_text('{"temperature": 0.6, "eos_token_id": [257, 256]}')
    train(base, gift=with_record and "default")
    if with_record:
        shutil.rmtree(base)
    else:
        refused("lacks its generation config.*--run-config")
        shutil.copy(tmp_path / "settings.yaml", tmp_path / "run/config.yaml")
    kept = GenerationConfig.from_pretrained(exported())
    assert (kept.eos_token_id, kept.temperature) == ([257, 256], 0.6)


@pytest.mark.parametrize(("name", "overrides"), [("qwen3", LORA_ONLY), ("qwen3_moe", [LORA])])
def test_an_adapter_without_a_record_needs_its_runs_config(train, exported, refused, models, tmp_path, name, overrides):
    expected = train(models(name), *overrides, gift=False)
    refused("lacks the settings of its adapter.*--run-config")
    settings = (tmp_path / "settings.yaml").read_text()
    (tmp_path / "run/config.yaml").write_text(settings.replace("lora_alpha: 16", "lora_alpha: 32"))
    refused("rank 4 and alpha 16, but .* gives 4 and 32")
    (tmp_path / "run/config.yaml").write_text(settings)
    assert_gives(exported(), expected)


def test_an_adapter_without_a_record_needs_the_one_it_started_from(train, exported, refused, models, tmp_path):
    start = save_adapter(models("qwen3"), tmp_path / "adapter", use_rslora=True)
    expected = train(models("qwen3"), LORA, f"A.model.lora_adapter_path={start}", gift=False)
    start.rename(tmp_path / "moved")
    refused("which had them, is gone", run_config=tmp_path / "settings.yaml")
    (tmp_path / "moved").rename(start)
    assert_gives(exported(run_config=tmp_path / "settings.yaml"), expected)


def test_a_damaged_checkpoint_is_refused_by_name(train, refused, models, step):
    train(models("qwen3"))
    shard = "model_world_size_2_rank_1.pt"
    for name in (shard, "fsdp_config.json", RECORD, "huggingface/config.json", "huggingface/tokenizer.json"):
        file = step / "actor" / name
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2])
        refused(name)
        file.write_bytes(whole)
    (step / "actor" / shard).unlink()
    refused(f"{shard} is missing")


def test_a_run_whose_pointer_a_kill_emptied_exports_its_last_whole_checkpoint(train, models, step, tmp_path):
    expected = train(models("qwen3"))
    torch.save({}, step / "data.pt")
    (step.parent / "global_step_2/actor").mkdir(parents=True)
    (step.parent / "latest_checkpointed_iteration.txt").touch()
    for taken in (step, step / "data.pt"):
        with pytest.raises(ValueError, match="not an empty folder"):
            export(step.parent, taken)
    export(step.parent, tmp_path / "model", dtype="float32")
    assert_gives(tmp_path / "model", expected)
