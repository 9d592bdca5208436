"""Every private name of verl, torch and Ray that this package relies on.

An upgrade of one of them can break only this file, and tests/test_private.py says which name moved. verl and Ray are
imported inside the functions that need them, so that the maths can use this file with torch alone.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from omegaconf import DictConfig
    from verl.experimental.agent_loop.agent_loop import AgentLoopOutput

Batch: TypeAlias = Any  # verl's KVBatchMeta: the keys of a step's rows, and settings for the workers
Metrics = dict[str, float]


def mark_first_dimension_dynamic(tensor: Tensor) -> None:
    """Make `torch.compile` serve every length of `tensor` with one kernel, while its other sizes stay fixed."""
    torch._dynamo.mark_dynamic(tensor, 0)


def root_of(node: "DictConfig") -> "DictConfig":
    """The whole config that an OmegaConf node is a part of."""
    return cast("DictConfig", node._get_root())


def has_fast_bfloat16() -> bool:
    """Without these instructions a CPU emulates bfloat16, several times slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()


def reshard_fsdp1(module: nn.Module) -> None:
    """Free the gathered weights of one FSDP1 unit, for which torch has no public call."""
    handle: Any = module._handle
    if handle is not None and handle.uses_sharded_strategy and not handle.needs_unshard():
        handle.reshard(free_unsharded_flat_param=True)


def cores_within_quota() -> int:
    """The cores that Ray counts for this container."""
    from ray._private.utils import get_num_cpus

    return get_num_cpus()


def register_rollout_adapter(name: str, import_path: str) -> None:
    """verl has a public registry for a rollout's replicas, but none for the class that sends them weights."""
    from verl.workers.rollout.base import _ROLLOUT_REGISTRY

    _ROLLOUT_REGISTRY[name, "async"] = import_path


def set_main_server(replica: Any, handle: object, address: str) -> None:
    """Give a rollout replica what its public `server_handle` and `server_address` return."""
    replica._server_handle, replica._server_address = handle, address


class EngineInternals:
    """A mixin for verl's FSDP engine, which offers its private parts under public names."""

    _autocast_dtype: torch.dtype
    _build_model_optimizer: Callable[[], None]

    @property
    def compute_dtype(self) -> torch.dtype:
        return self._autocast_dtype

    def build_model(self) -> None:
        """Build the sharded model without a checkpoint manager. Its optimiser holds no state until it steps."""
        self._build_model_optimizer()

    def shard_model(self, module: nn.Module) -> nn.Module:
        """Wrap the loaded model in FSDP. Override this to reach the model before that happens."""
        return super()._build_fsdp_module(module)  # type: ignore[misc]

    def _build_fsdp_module(self, module: nn.Module) -> nn.Module:
        return self.shard_model(module)


class TrainerInternals:
    """A mixin for verl's trainer, which offers three phases of a step under public names, to call or to override."""

    def compute_old_log_probs(self, batch: Batch, metrics: Metrics) -> Batch:
        return super()._compute_old_log_prob(batch, metrics)  # type: ignore[misc]

    def compute_advantages(self, batch: Batch, metrics: Metrics) -> Batch:
        return super()._compute_advantage(batch, metrics)  # type: ignore[misc]

    def update_actor(self, batch: Batch, metrics: Metrics) -> Batch:
        return super()._update_actor(batch, metrics)  # type: ignore[misc]

    def _compute_old_log_prob(self, batch: Batch, metrics: Metrics) -> Batch:
        return self.compute_old_log_probs(batch, metrics)

    def _compute_advantage(self, batch: Batch, metrics: Metrics) -> Batch:
        return self.compute_advantages(batch, metrics)

    def _update_actor(self, batch: Batch, metrics: Metrics) -> Batch:
        return self.update_actor(batch, metrics)


def class_behind(ray_actor: Any) -> type:
    """The plain class that `ray.remote` wrapped, since Ray allows no subclass of its result."""
    return ray_actor.__ray_actor_class__


class AgentLoopWorkerInternals:
    """A mixin for verl's agent loop worker, which offers three of its methods under public names."""

    async def grade(self, outputs: list["AgentLoopOutput"], row: dict[str, object]) -> None:
        await super()._compute_score(outputs, row)  # type: ignore[misc]

    async def roll_out(self, sampling_params: dict[str, object], trajectory: dict[str, int], **row: object) -> object:
        return await super()._run_agent_loop(sampling_params, trajectory, **row)  # type: ignore[misc]

    def position_ids(self, *row: object, **named: object) -> Tensor:
        return super()._compute_position_ids(*row, **named)  # type: ignore[misc]

    def _compute_position_ids(self, *row: object, **named: object) -> Tensor:
        return self.position_ids(*row, **named)

    async def _compute_score(self, outputs: list["AgentLoopOutput"], kwargs: dict[str, object]) -> None:
        await self.grade(outputs, kwargs)

    async def _run_agent_loop(
        self, sampling_params: dict[str, object], trajectory: dict[str, int], **row: object
    ) -> object:
        return await self.roll_out(sampling_params, trajectory, **row)


class AgentLoopManagerInternals:
    """The same for the manager of those workers."""

    async def start_workers(self) -> None:
        await super()._init_agent_loop_workers()  # type: ignore[misc]

    async def _init_agent_loop_workers(self) -> None:
        await self.start_workers()
