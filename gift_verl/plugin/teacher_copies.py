"""The teachers that have weights of their own, each scoring through its own head, and the choice among all kinds."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from transformers import PreTrainedModel
from verl.utils.device import get_torch_device
from verl.workers.config import HFModelConfig

from gift_verl.config.teacher import TeacherSettings
from gift_verl.model.families import pad_vocabulary
from gift_verl.model.passes import Scorer
from gift_verl.plugin.engine_configs import HeadEngineConfig, with_fields
from gift_verl.plugin.head_engine import ChunkedHeadEngine
from gift_verl.plugin.teachers import AdapterOffTeacher, LiveTeacher, Teacher


class FrozenTeacher(Teacher):
    """The starting weights, in a second model that is sharded like the actor and built at first use."""

    engine: ChunkedHeadEngine | None = None

    def before_update(self) -> None:
        if self.engine is None:
            with torch.random.fork_rng(devices=[]):
                self.engine = self._build()

    def _scorer(self, temperature: float, entropy: bool) -> Scorer:
        assert self.engine is not None
        return self.engine.scorer(temperature, entropy)

    @contextmanager
    def while_scoring(self) -> Iterator[None]:
        assert self.engine is not None
        yield
        self.engine.reshard()

    def to(self, device: str) -> None:
        if self.engine is not None:
            self.engine.to(device, model=True, optimizer=False, grad=False)

    def release(self) -> None:
        if self.engine is not None:
            self.engine = None
            gc.collect()  # FSDP's hooks form cycles
            get_torch_device().empty_cache()

    def _build(self) -> ChunkedHeadEngine:
        return self._built(ChunkedHeadEngine(*self._configs(self.actor.model_config)))

    def _configs(
        self, model: HFModelConfig, **changes: object
    ) -> tuple[HFModelConfig, HeadEngineConfig, object, object]:
        actor = self.actor
        return (
            model,
            with_fields(actor.engine_config, full_determinism=False, **changes),
            actor.optimizer_config,
            actor.checkpoint_config,
        )

    @staticmethod
    def _built(engine: ChunkedHeadEngine) -> ChunkedHeadEngine:
        engine.build_model()
        engine.module.eval()
        return engine


class SeparateTeacher(FrozenTeacher):
    """Another model, of any size. Its vocabulary may differ from the student's in padding."""

    def __init__(self, actor: ChunkedHeadEngine, token_budget: int, model: HFModelConfig) -> None:
        super().__init__(actor, token_budget)
        self.model, self.student_vocab = model, actor.model_config.hf_config.get_text_config().vocab_size

    def _scorer(self, temperature: float, entropy: bool) -> Scorer:
        assert self.engine is not None
        return self.engine.scorer(temperature, entropy, vocab=self.student_vocab)

    def _build(self) -> ChunkedHeadEngine:
        configs = self._configs(
            self.model,
            model_dtype="bf16" if self.actor.compute_dtype == torch.bfloat16 else "fp32",  # it needs no master weights
            model_setting="gift.teacher.model_path",
            wrap_policy={},  # the actor's may name layers that this model lacks
        )
        engine = self._built(_PaddedEngine(*configs, least_vocab=self.student_vocab))
        engine.verify_model()
        return engine


class _PaddedEngine(ChunkedHeadEngine):
    def __init__(self, *configs: HFModelConfig, least_vocab: int) -> None:
        super().__init__(*configs)
        self.least_vocab = least_vocab

    def shard_model(self, module: PreTrainedModel) -> nn.Module:
        pad_vocabulary(module, self.least_vocab)
        return super().shard_model(module)


class EmaTeacher(FrozenTeacher):
    """A moving average of the actor, in float32: at bf16's precision a small update would round to nothing."""

    def __init__(self, actor: ChunkedHeadEngine, token_budget: int, decay: float, every: int | str) -> None:
        super().__init__(actor, token_budget)
        self.decay, self.every = decay, every
        self._saved: Path | None = None

    def after_update(self, updates_done: int) -> None:
        if isinstance(self.every, int) and updates_done % self.every == 0:
            self._move_towards_actor()

    def after_step(self) -> None:
        if self.every == "step":
            self._move_towards_actor()

    @torch.no_grad()
    def _move_towards_actor(self) -> None:
        if self.engine is not None:
            for average, current in zip(_shards(self.engine), _shards(self.actor), strict=True):
                average.lerp_(current.to(average), 1 - self.decay)

    def save(self, directory: Path) -> None:
        if self.engine is not None:
            torch.save([shard.cpu() for shard in _shards(self.engine)], self._file(directory))

    def resume(self, directory: Path) -> None:
        self._saved = self._file(directory)
        if not self._saved.exists():
            raise FileNotFoundError(
                f"The EMA teacher's weights are missing: {self._saved}. Resume from another checkpoint, or go on "
                "without them with gift.teacher.kind=live gift.allow_changed_resume=true."
            )

    @torch.no_grad()
    def _build(self) -> ChunkedHeadEngine:
        engine = self._built(ChunkedHeadEngine(*self._configs(self.actor.model_config, model_dtype="fp32")))
        self.actor.reshard()
        source = _shards(self.actor) if self._saved is None else torch.load(self._saved, mmap=True)
        targets = [*_shards(engine), *engine.module.buffers()]
        for target, value in zip(targets, [*source, *self.actor.module.buffers()], strict=True):
            target.copy_(value)
        return engine

    def _file(self, directory: Path) -> Path:
        return directory / f"gift_teacher_world_size_{torch.distributed.get_world_size()}_rank_{self.actor.rank}.pt"


def _shards(engine: ChunkedHeadEngine) -> list[Tensor]:
    weights = (parameter.detach() for parameter in engine.module.parameters())
    return [weight.to_local() if isinstance(weight, DTensor) else weight for weight in weights]


def teacher_for(
    settings: TeacherSettings, actor: ChunkedHeadEngine, token_budget: int, model: HFModelConfig
) -> Teacher:
    """`model` is the teacher's: the actor's, unless `settings.model_path` names another."""
    if settings.model_path is not None:
        return SeparateTeacher(actor, token_budget, model)
    if settings.kind == "ema":
        return EmaTeacher(actor, token_budget, settings.ema_decay, settings.ema_every)
    if settings.kind == "frozen":
        return (AdapterOffTeacher if actor.model_config.lora_rank > 0 else FrozenTeacher)(actor, token_budget)
    return LiveTeacher(actor, token_budget)
