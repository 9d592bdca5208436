"""What the `gift` group points Hydra at. The driver calls it before Ray starts, and every worker calls it again."""

from dataclasses import dataclass
from typing import Any

import verl

from gift_verl.plugin.settings import GiftSettings

TESTED_VERL = "0.9.1"
ACTOR = "actor_rollout_ref.actor"

UNSUPPORTED_POLICY_LOSSES = {
    "sapo": "fixes its own aggregation",
    "geo_mean": "ignores loss_agg_mode",
    "bypass_mode": "computes its weights and rejections inside, where the teacher's term would miss them",
}
UNSHARDED_ATTENTION = ("sdpa", "eager", "flex_attention")


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    """The settings outside the actor's node that GIFT depends on. verl shows the actor's config nothing else."""

    data: dict[str, Any]
    temperature: float
    attention: str
    distillation: bool
    seed: int
    use_v1: bool
    updates_per_step: int
    critic_warmup: int
    directory: str
    resume_mode: str
    logger: list[str] | str
    project_name: str
    experiment_name: str


def actor_config(gift: dict[str, Any], gift_run: dict[str, Any], **actor: Any) -> Any:
    if verl.__version__ != TESTED_VERL:
        raise ValueError(
            f"gift_verl is tested with verl {TESTED_VERL} only, and this is verl {verl.__version__}. "
            f"Run: pip install verl=={TESTED_VERL}"
        )
    settings, run = GiftSettings.parse(gift), RunFacts(**gift_run)
    _refuse_unsupported(actor, run)
    from gift_verl.plugin.actor_config import GiftActorConfig  # only now: another verl may lack what it imports

    return GiftActorConfig(gift=settings, run=run, **actor)


def reference_config(gift: dict[str, Any], **reference: Any) -> Any:
    from gift_verl.plugin.actor_config import ChunkedHeadConfig

    return ChunkedHeadConfig(gift=GiftSettings.parse(gift), **reference)


def _refuse_unsupported(actor: dict[str, Any], run: RunFacts) -> None:
    if actor["strategy"] not in ("fsdp", "fsdp2") or "fsdp_config" not in actor:
        raise ValueError(
            f"GIFT runs on verl's FSDP engines, not on {actor['strategy']}. "
            f"Set model_engine=dp and {ACTOR}.strategy=fsdp2."
        )
    if not run.use_v1:
        raise ValueError("verl's legacy trainer does not pass solutions on to the actor. Set trainer.use_v1=true.")
    if run.distillation:
        raise ValueError("GIFT and verl's own distillation would both teach the actor. Set distillation.enabled=false.")
    if (loss_mode := actor["policy_loss"].loss_mode) in UNSUPPORTED_POLICY_LOSSES:
        raise ValueError(
            f"GIFT cannot be balanced against the {loss_mode} loss, which {UNSUPPORTED_POLICY_LOSSES[loss_mode]}. "
            f"Choose another {ACTOR}.policy_loss.loss_mode."
        )
    if not run.temperature > 0:
        raise ValueError("Logits are divided by actor_rollout_ref.rollout.temperature. Set it above 0.")
    shards = max(actor["ulysses_sequence_parallel_size"], actor["fsdp_config"].ulysses_sequence_parallel_size)
    if shards > 1 and run.attention in UNSHARDED_ATTENTION:
        raise unsharded_attention_error(run.attention)


def unsharded_attention_error(attention: str) -> ValueError:
    return ValueError(
        f"verl does not shard {attention} attention, so under sequence parallelism each rank would see only its own "
        "tokens. Set actor_rollout_ref.model.override_config.attn_implementation=flash_attention_2, or "
        "ulysses_sequence_parallel_size=1."
    )
