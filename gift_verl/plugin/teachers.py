"""Whose weights teach. All kinds run through the same head and selection."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from verl.utils.device import get_torch_device

from gift_verl.model.passes import Forward
from gift_verl.plugin.head_engine import ChunkedHeadEngine, with_fields


class LiveTeacher:
    """The actor itself, as in the paper. The other kinds override what they need."""

    def __init__(self, actor: ChunkedHeadEngine) -> None:
        self.actor = actor

    @contextmanager
    def forward(self) -> Iterator[Forward]:
        self.actor.module.eval()  # no dropout
        try:
            yield self.actor.forward
        finally:
            self.actor.module.train()

    def after_optimizer_step(self) -> None: ...

    def to(self, device: str) -> None: ...

    def release(self) -> None: ...

    def save(self, directory: Path) -> None: ...

    def resume(self, directory: Path) -> None: ...


class AdapterOffTeacher(LiveTeacher):
    """A LoRA actor's frozen base."""

    @contextmanager
    def forward(self) -> Iterator[Forward]:
        with super().forward() as forward, self.actor.disable_adapter():
            yield forward
            self.actor.reshard()  # so that PEFT unfreezes the same tensors that it froze


class FrozenTeacher(LiveTeacher):
    """The starting weights, in a second copy that is sharded like the actor and built at first use."""

    engine: ChunkedHeadEngine | None = None

    @contextmanager
    def forward(self) -> Iterator[Forward]:
        if self.engine is None:
            self.engine = self._build(self.actor.engine_config.model_dtype)
        yield self.engine.forward
        self.engine.reshard()

    def to(self, device: str) -> None:
        if self.engine is not None:
            self.engine.to(device, model=True, optimizer=False, grad=False)

    def release(self) -> None:
        if self.engine is not None:
            self.engine = None
            gc.collect()  # FSDP's hooks form cycles
            get_torch_device().empty_cache()

    def _build(self, dtype: str) -> ChunkedHeadEngine:
        actor = self.actor
        engine = ChunkedHeadEngine(
            with_fields(actor.model_config, enable_activation_offload=False),
            with_fields(actor.engine_config, model_dtype=dtype, full_determinism=False),
            actor.optimizer_config,
            actor.checkpoint_config,
        )
        with torch.random.fork_rng(devices=[]):
            engine.build_model()
        engine.module.eval()
        return engine


class EmaTeacher(FrozenTeacher):
    """A moving average of the actor, in float32: at bf16's precision a small update would round to nothing."""

    _saved: Path | None = None

    @torch.no_grad()
    def after_optimizer_step(self) -> None:
        if self.engine is not None:
            for average, current in zip(_shards(self.engine), _shards(self.actor), strict=True):
                average.lerp_(current.to(average), 1 - self.actor.owner.gift.teacher.ema_decay)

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
    def _build(self, dtype: str) -> ChunkedHeadEngine:
        engine = super()._build("fp32")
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


def teacher_for(actor: ChunkedHeadEngine) -> LiveTeacher:
    frozen = AdapterOffTeacher if actor.model_config.lora_rank > 0 else FrozenTeacher
    return {"live": LiveTeacher, "frozen": frozen, "ema": EmaTeacher}[actor.owner.gift.teacher.kind](actor)
