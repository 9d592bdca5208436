"""What a teacher is to the engine, and the two that use the actor's own weights."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from torch import nn
from verl.utils.device import get_torch_device

from gift_verl.model.passes import GradientFreeScorer, Scorer
from gift_verl.plugin.batch import most_of_any_rank
from gift_verl.plugin.head_engine import ChunkedHeadEngine


class Teacher(ABC):
    """The engine tells its teacher of everything that may concern a second set of weights."""

    def __init__(self, actor: ChunkedHeadEngine, token_budget: int) -> None:
        self.actor, self.token_budget = actor, token_budget
        self.seconds = 0.0  # spent in its forwards so far

    def scorer(self, temperature: float, entropy: bool) -> GradientFreeScorer:
        return GradientFreeScorer(self._scorer(temperature, entropy), self.token_budget, most_of_any_rank, self._timed)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.perf_counter()  # the ranks have just agreed on a count, so no earlier work is queued
        with self.while_scoring():
            yield
        get_torch_device().synchronize()
        self.seconds += time.perf_counter() - start

    @abstractmethod
    def _scorer(self, temperature: float, entropy: bool) -> Scorer: ...

    @abstractmethod
    def while_scoring(self) -> AbstractContextManager[None]: ...

    def before_update(self) -> None:
        """Called before each optimiser update while the teacher runs."""

    def after_update(self, updates_done: int) -> None:
        """Called after each update that changed the actor. `updates_done` counts those of the whole run."""

    def after_step(self) -> None:
        """Called after the last update of each step."""

    def to(self, device: str) -> None:
        """Called when the actor's weights move."""

    def release(self) -> None:
        """Called once the teacher has left."""

    def save(self, directory: Path) -> None:
        """Called with the actor's folder of a checkpoint."""

    def resume(self, directory: Path) -> None:
        """Called with such a folder, if it holds this teacher's state."""


class LiveTeacher(Teacher):
    """The actor itself, as in the paper, without dropout."""

    def _scorer(self, temperature: float, entropy: bool) -> Scorer:
        return self.actor.scorer(temperature, entropy)

    def while_scoring(self) -> AbstractContextManager[None]:
        return evaluating(self.actor.module)


class AdapterOffTeacher(Teacher):
    """A LoRA actor's frozen base."""

    def _scorer(self, temperature: float, entropy: bool) -> Scorer:
        return self.actor.scorer(temperature, entropy)

    @contextmanager
    def while_scoring(self) -> Iterator[None]:
        self.actor.reshard()  # before and after, so that PEFT unfreezes the same tensors that it froze
        with evaluating(self.actor.module), self.actor.disable_adapter():
            yield
            self.actor.reshard()


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Switch dropout and activation offload off within an update."""
    module.eval()
    try:
        yield
    finally:
        module.train()
