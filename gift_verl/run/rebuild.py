"""Rebuilds the actor, adapter and all, as an unsharded model on the CPU."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from omegaconf import DictConfig, OmegaConf
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from safetensors import SafetensorError
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel
from transformers.initialization import no_init_weights
from verl.utils.fs import copy_to_local
from verl.utils.model import get_generation_config, get_hf_auto_model_class
from verl.utils.py_functional import convert_to_regular_types
from verl.workers.config import HFModelConfig
from yaml import YAMLError

from gift_verl.plugin.rebuild_record import (
    GENERATION_CONFIG,
    RECORD,
    RebuildRecord,
    config_files,
    frozen_checksum,
)
from gift_verl.run.checkpoints import joined_weights
from gift_verl.run_folder import RunFolder

ADAPTER_SUMMARY = "lora_train_meta.json"  # verl's: the rank and alpha, and no more


@dataclass
class Rebuilt:
    """A `model`, which is in float32 if it has an adapter, and the `files` that go beside its weights, by name."""

    model: PreTrainedModel | PeftModel
    files: dict[str, bytes]


def from_checkpoint(actor: Path, dtype: torch.dtype, trust_remote_code: bool, run_config: Path | None) -> Rebuilt:
    """The model that was saved in the folder `actor`, or a ValueError if the checkpoint does not determine it.

    A model without an adapter is built in `dtype`. `trust_remote_code` lets the model's own code run. `run_config` is
    the run's YAML config, which is read only if the checkpoint lacks our record.
    """
    _require_whole_json(actor)
    record = RebuildRecord.read(actor) or _record_from_run_config(actor, run_config)
    saved = actor / "huggingface"
    config = _for_any_attention(AutoConfig.from_pretrained(saved, trust_remote_code=trust_remote_code))
    dtype = torch.float32 if record.adapter else dtype
    weights, auto_class = joined_weights(actor, dtype), get_hf_auto_model_class(config)
    options = {"dtype": dtype, "trust_remote_code": trust_remote_code}

    if record.adapter and all("lora_" in name or ".adapter_" in name for name in weights):  # save_lora_only
        try:
            base = auto_class.from_pretrained(copy_to_local(record.base_model), config=config, **options)
        except (OSError, RuntimeError) as error:
            raise ValueError(
                f"{actor} holds only an adapter, and its base model {record.base_model} cannot be loaded. If it has "
                f"moved, change base_model in {actor / RECORD}. The cause: {error}"
            ) from None
        model = _with_adapter(base, record.adapter)
        if record.base_checksum not in (None, frozen_checksum(model.parameters())):
            raise ValueError(
                f"{actor} holds only an adapter, and {record.base_model} no longer has the weights that it was trained "
                f"on. Restore them, or point base_model in {actor / RECORD} at a copy."
            )
        needed = {name for name, weight in model.named_parameters() if weight.requires_grad}
        if unsaved := sorted(needed - weights.keys()):
            raise ValueError(
                f"{unsaved[0]} was trained, but actor_rollout_ref.actor.checkpoint.save_lora_only left it out of "
                f"{actor}."
            )
        weights = model.state_dict() | weights
    else:
        with no_init_weights():
            model = auto_class.from_config(config, **options)
        model.tie_weights()
        if record.adapter:  # The saved base already holds what an initialisation such as PiSSA did to it.
            model = _with_adapter(model, record.adapter | {"init_lora_weights": True})
    try:
        model.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise ValueError(f"The weights in {actor} do not fit the model that it describes. {str(error)[:500]}") from None
    return Rebuilt(model.eval(), _encoded(record.config_files) | _files_without_weights(saved))


def from_adapter(settings: HFModelConfig, scratch: Path) -> Rebuilt:
    """The model of verl's `settings`, under the adapter at their `lora_adapter_path`. `scratch` is an empty folder."""
    config = _for_any_attention(settings.hf_config)
    options = {"dtype": torch.float32, "trust_remote_code": settings.trust_remote_code}
    base = get_hf_auto_model_class(config).from_pretrained(settings.local_path, config=config, **options)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message="Found missing adapter keys")  # PEFT would leave them untrained
            model = PeftModel.from_pretrained(base, copy_to_local(settings.lora_adapter_path), torch_device="cpu")
    except (ValueError, OSError, RuntimeError, UserWarning, SafetensorError) as error:
        raise ValueError(
            f"actor_rollout_ref.model.lora_adapter_path cannot be put on {settings.path}: {str(error)[:500]}"
        ) from None
    settings.get_processor().save_pretrained(scratch)
    files = _encoded(config_files(settings.local_tokenizer_path, settings.generation_config))
    return Rebuilt(model.eval(), files | _files_without_weights(scratch))


def nested_configs(config: PreTrainedConfig) -> list[PreTrainedConfig]:
    """`config`, and those of its parts, such as a vision tower."""
    parts = (part for part in vars(config).values() if isinstance(part, PreTrainedConfig))
    return [config, *(inner for part in parts for inner in nested_configs(part))]


def _require_whole_json(actor: Path) -> None:
    for file in actor.rglob("*.json"):
        try:
            json.loads(file.read_bytes())
        except ValueError as error:
            raise ValueError(f"{file} is damaged ({error}). Copy it again, or use another checkpoint.") from None


def _for_any_attention(config: PreTrainedConfig) -> PreTrainedConfig:
    """verl writes the attention that trained into the config, and whoever loads the model may not have that one."""
    for part in nested_configs(config):
        vars(part).pop("attn_implementation", None)
        part._attn_implementation = None
    return config


def _with_adapter(base: PreTrainedModel, adapter: dict[str, object]) -> PeftModel:
    model = get_peft_model(base, PeftConfig.from_peft_type(**adapter))
    assert isinstance(model, PeftModel), "only a mixed adapter gives another class"
    return model


def _encoded(files: dict[str, str]) -> dict[str, bytes]:
    return {name: text.encode() for name, text in files.items()}


def _files_without_weights(folder: Path) -> dict[str, bytes]:
    """The tokenizer, the chat templates and any code of the model's own."""
    files = (file for file in folder.rglob("*") if file.is_file() and file != folder / "config.json")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files if ".safetensors" not in file.suffixes}


def _record_from_run_config(actor: Path, run_config: Path | None) -> RebuildRecord:
    """Stands in for the record of a checkpoint that stock verl, or an earlier gift_verl, saved without one."""
    has_adapter, has_stop_tokens = (
        (actor / ADAPTER_SUMMARY).exists(),
        (actor / "huggingface" / GENERATION_CONFIG).exists(),
    )
    file = run_config or RunFolder(actor.resolve().parent.parent).config_file
    if run_config is None and not file.is_file():
        if has_stop_tokens and not has_adapter:
            return RebuildRecord({})
        raise ValueError(
            f"{actor} lacks {'the settings of its adapter' if has_adapter else 'its generation config'}. Export it "
            "with --run-config FILE.yaml, the config of its run. Stock verl keeps that in "
            "outputs/DATE/TIME/.hydra/config.yaml."
        )
    try:
        model = OmegaConf.load(file).actor_rollout_ref.model
    except (YAMLError, AttributeError) as error:
        raise ValueError(f"{file} is not the config of a verl run: {error}") from None

    generation_config = None
    if not has_stop_tokens:
        source = model.get("hf_config_path") or model.path
        generation_config = get_generation_config(source)
        if generation_config is None:
            raise ValueError(f"{actor} lacks its generation config, and {source}, which {file} names, cannot be read.")
    files = config_files(model.get("tokenizer_path") or model.path, generation_config)
    return RebuildRecord(files, _adapter_of(model, actor, file) if has_adapter else None, model.path)


def _adapter_of(model: DictConfig, actor: Path, file: Path) -> dict[str, object]:
    """The adapter that verl builds from the settings `model`, which come from `file`."""
    if start := model.get("lora_adapter_path"):
        try:
            adapter = LoraConfig.from_pretrained(start)
        except ValueError:
            raise ValueError(
                f"{actor} lacks the settings of its adapter, and {start}, which had them, is gone."
            ) from None
        adapter.inference_mode = False
    else:
        names = ("target_modules", "target_parameters", "exclude_modules")
        targets = {name: convert_to_regular_types(model.get(name)) for name in names}
        adapter = LoraConfig(task_type="CAUSAL_LM", r=model.lora_rank, lora_alpha=model.lora_alpha, **targets)
    summary = json.loads((actor / ADAPTER_SUMMARY).read_bytes())
    if (summary["r"], summary["lora_alpha"]) != (adapter.r, int(adapter.lora_alpha)):
        raise ValueError(
            f"The adapter in {actor} has rank {summary['r']} and alpha {summary['lora_alpha']}, but {file} gives "
            f"{adapter.r} and {adapter.lora_alpha}. Export it with --run-config FILE.yaml, the config that trained it."
        )
    return adapter.to_dict()
