"""Which settings make a run the experiment that it is, and how two experiments differ."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from glob import glob
from importlib.resources import files
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from gift_verl.public_settings import HIDDEN, Settings, as_written, flattened, public_settings, without_secrets

# A run may change these as it goes. Every other setting is part of the experiment, those of the user's own code too.
MAY_CHANGE = re.compile(
    "|".join(
        (
            # How long it runs, where, and what it saves and logs.
            r"^trainer\.(?!critic_warmup|v1\.)|^(recipe|data_dir)$|^(ray_kwargs|transfer_queue|eval)\.",
            r"^gift\.(record\.|allow_changed_resume)|profiler\.|\.(checkpoint|checkpoint_engine|trace|prometheus)\.",
            r"\.(total_training_steps|nccl_timeout|disable_log_stats|calculate_entropy|trust_remote_code)$",
            # Validation.
            r"^data\.val|\.val_kwargs\.",
            # Memory, parallelism and kernels.
            r"(micro_batch_size|max_token_len)(_per_gpu)?$|(use_dynamic_bsz|chunk_size|_workers|parallel_size)$",
            r"(offload|offload_policy|checkpointing|with_chunking|pad_to_length|n_gpus_per_node|nnodes)$",
            r"\.use_(liger|fused_kernels|remove_padding|torch_compile|shm)$|attn_implementation$",
            r"\.(fsdp_config|fused_kernel_options|tiled_mlp|engine_kwargs|sandbox_fusion)\.",
            r"rollout\.(name|dtype|gpu_memory_utilization|enforce_eager|free_cache_engine|max_num_\w+|max_model_len)$",
            r"rollout\.(enable_chunked_prefill|enable_prefix_caching|cudagraph_\w+|load_format|layered_summon)$",
            # The plugin's attachment, and its copies of other settings.
            r"\._target_$|\.gift(_run)?\.",
        )
    )
)
# Scoring a checkpoint may also sample and grade in its own way, and on other hardware.
MAY_CHANGE_TO_SCORE = re.compile(
    r"^reward\.|^data\.(max_(prompt|response)_length|truncation)|^actor_rollout_ref\.(ref\.|model\.lora\.merge)"
    r"|^actor_rollout_ref\.rollout\.(?!n$|temperature|top_|seed)"
)
# Defaults that an earlier version had. A run that began with one keeps it, unless the user sets the key.
EARLIER_DEFAULTS: Settings = {"data.shuffle": True}
# The paper's grading rule, under its name in version 0.1 and under today's.
PAPERS_REWARD = ("pkg://gift_verl.tasks.rewards", "pkg://gift_verl.tasks.last_box_anywhere")
# These name files, and it is the contents that count.
CONTENTS = ("data.train_files", "gift.teacher.template_file", "actor_rollout_ref.model.path")
REFERENCE = re.compile(r"\$\{(?:oc\.select:)?([\w.]+)(,.*)?\}")
MIB = 2**20


@dataclass(frozen=True)
class Experiment:
    """Settings by their dotted keys.

    Attributes:
        shown: What may be written out.
        values: The same, but with the values from the environment where they are known.
        digests: Of the values from the environment, so that a change shows without the value being kept.
        contents: Digests of the files that `CONTENTS` names.
        written: The settings before their interpolations were resolved, where that is known.
    """

    shown: Settings
    values: Settings
    digests: dict[str, str] = field(default_factory=dict)
    contents: dict[str, str] = field(default_factory=dict)
    written: Settings = field(default_factory=dict)

    @classmethod
    def of(cls, config: DictConfig) -> "Experiment":
        """The experiment that `config` describes."""
        shown, values = flattened(public_settings(config)), flattened(without_secrets(config))
        digests = {key: _digest(value) for key, value in values.items() if value not in (shown.get(key), HIDDEN)}
        contents = {key: digest for key in CONTENTS if (digest := _contents_digest(OmegaConf.select(config, key)))}
        return cls(shown, values, digests, contents, as_written(config))

    def changes_to(self, now: "Experiment", chosen: Collection[str] = ()) -> dict[str, str]:
        """For each setting in which `now` is another experiment, a sentence that says how.

        `chosen` are the keys that the user sets, which therefore are not our defaults.
        """
        changes = {}
        for key in sorted({*self.values, *now.values}):
            if MAY_CHANGE.search(key) or self._agrees(now, key):
                continue
            if self._is_a_copy(now, key) or self._came_with_an_upgrade(now, key, chosen):
                continue
            before, after = self.shown.get(key), now.shown.get(key)
            if before == after:
                changes[key] = f"{key} is {after} as before, but what that holds has changed"
            elif key in now.digests:  # an earlier version wrote values from the environment out
                changes[key] = f"{key} was different from what {after} is now"
            else:
                changes[key] = f"{key} was {_brief(before)} and is now {_brief(after)}"
        return changes

    def _agrees(self, now: "Experiment", key: str) -> bool:
        before, after = self.values.get(key), now.values.get(key)
        if key in self.contents and key in now.contents:
            return self.contents[key] == now.contents[key]
        if (before, after) == PAPERS_REWARD and "gift.algorithm" not in self.values:  # so it is from version 0.1
            return True
        if key in self.digests:
            return self.digests[key] == _digest(after)
        if HIDDEN in (before, after):  # a key may be replaced, added or dropped
            return True
        return _places(before) == _places(after) if re.search(r"(path|files?)$", key) else before == after

    def _is_a_copy(self, now: "Experiment", key: str) -> bool:
        """Whether the setting, or its section, follows another one now and did so before. That one speaks for it."""
        names = key.split(".")
        for depth in range(1, len(names) + 1):
            if reference := REFERENCE.fullmatch(str(now.written.get(".".join(names[:depth])))):
                original = ".".join([reference[1], *names[depth:]])
                return self.values.get(original) == self.values.get(key)
        return False

    def _came_with_an_upgrade(self, now: "Experiment", key: str, chosen: Collection[str]) -> bool:
        """Whether a later version took this setting away, or added it and the user left it alone."""
        if key not in now.values:
            return key.startswith("gift.")
        return key not in self.values and key not in chosen and now.values[key] in _our_defaults().get(key, [])


@cache
def _our_defaults() -> dict[str, list[object]]:
    defaults: dict[str, list[object]] = {}
    for file in Path(str(files("gift_verl") / "configs")).rglob("*.yaml"):
        for key, value in as_written(DictConfig(OmegaConf.load(file))).items():
            defaults.setdefault(key, []).append(value)
    return defaults


def _brief(value: object) -> str:
    text = "not set" if value is None else str(value).replace("\n", r"\n")
    return text if len(text) <= 200 else f"{text[:200]}..."


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


def _places(value: object) -> list[Path]:
    """So that `a`, `./a` and `[a]` are the same."""
    names = [] if value is None else [value] if isinstance(value, str) or not isinstance(value, Collection) else value
    return [Path(str(name)).expanduser().resolve() for name in names]


def _contents_digest(value: object) -> str | None:
    """None unless all that `value` names is on this machine. Of a model's weights, the ends of the files are enough."""
    found = [[place] if place.exists() else list(map(Path, sorted(glob(str(place))))) for place in _places(value)]
    if not (found and all(found)):
        return None
    digest = hashlib.sha256()
    for place in (place for places in found for place in places):
        for file in sorted([*place.glob("*.safetensors"), *place.glob("*.bin")]) if place.is_dir() else [place]:
            with file.open("rb") as stream:
                stream.seek(max(file.stat().st_size - MIB, 0) if place.is_dir() else 0)
                while block := stream.read(MIB):
                    digest.update(block)
    return None if digest.digest() == hashlib.sha256().digest() else digest.hexdigest()[:16]
