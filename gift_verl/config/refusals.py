"""The settings of verl that GIFT cannot work with. Each refusal names what to change."""

from gift_verl.config.run_facts import RunFacts
from gift_verl.config.settings import GiftSettings

ACTOR = "actor_rollout_ref.actor"
ATTENTION = "actor_rollout_ref.model.override_config.attn_implementation"

UNSUPPORTED_POLICY_LOSSES = {
    "sapo": "fixes its own aggregation",
    "geo_mean": "ignores loss_agg_mode",
    "bypass_mode": "computes its weights and rejections inside, where the teacher's term would miss them",
}
UNSHARDED_ATTENTION = ("sdpa", "eager", "flex_attention", "packed_rows")


def refuse_other_engines(strategy: str, has_fsdp_config: bool) -> None:
    if strategy not in ("fsdp", "fsdp2") or not has_fsdp_config:
        raise ValueError(
            f"GIFT runs on verl's FSDP engines, not on {strategy}. Set model_engine=dp and {ACTOR}.strategy=fsdp2."
        )


def refuse_unsupported(
    settings: GiftSettings, run: RunFacts, *, loss_mode: str, sequence_shards: int, samples: int
) -> None:
    """`samples` is the number of responses to each prompt."""
    if not run.use_v1:
        raise ValueError("verl's legacy trainer does not pass solutions on to the actor. Set trainer.use_v1=true.")
    if run.distillation:
        raise ValueError("GIFT and verl's own distillation would both teach the actor. Set distillation.enabled=false.")
    if loss_mode in UNSUPPORTED_POLICY_LOSSES:
        raise ValueError(
            f"GIFT cannot be balanced against the {loss_mode} loss, which {UNSUPPORTED_POLICY_LOSSES[loss_mode]}. "
            f"Choose another {ACTOR}.policy_loss.loss_mode."
        )
    if not run.temperature > 0:
        raise ValueError("Logits are divided by actor_rollout_ref.rollout.temperature. Set it above 0.")
    if sequence_shards > 1 and run.attention in UNSHARDED_ATTENTION:
        raise unsharded_attention_error(run.attention)
    if "sibling" in settings.teacher.sources:
        if samples < 2:
            raise ValueError(
                "gift.teacher.show=sibling needs several responses to a prompt. Raise actor_rollout_ref.rollout.n."
            )
        if (run.rollout_correction or {}).get("bypass_mode"):
            raise ValueError(
                "gift.teacher.show=sibling finds siblings in verl's pass for the old log-probs, which "
                "algorithm.rollout_correction.bypass_mode skips. Set that to false."
            )


def unsharded_attention_error(attention: str) -> ValueError:
    return ValueError(
        f"verl does not shard {attention} attention, so under sequence parallelism each rank would see only its own "
        f"tokens. Install flash-attn and set {ATTENTION}=flash_attention_2, or set ulysses_sequence_parallel_size=1."
    )


def leaking_rows_error(setting: str) -> ValueError:
    return ValueError(
        f"The model of {setting} lets one packed row influence the next, as recurrent layers do. "
        "Set actor_rollout_ref.model.use_remove_padding=false."
    )
