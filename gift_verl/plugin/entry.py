"""What the `gift` group points Hydra at. The driver calls it before Ray starts, and every worker calls it again."""

from typing import TYPE_CHECKING, Any

import verl

from gift_verl.config.refusals import refuse_other_engines
from gift_verl.config.run_facts import RunFacts
from gift_verl.config.settings import GiftSettings

if TYPE_CHECKING:
    from gift_verl.plugin.actor_config import GiftActorConfig, ReferenceConfig

TESTED_VERL = "0.9.1"


def actor_config(gift: dict[str, object], gift_run: dict[str, Any], **actor: Any) -> "GiftActorConfig":
    if verl.__version__ != TESTED_VERL:
        raise ValueError(
            f"gift_verl is tested with verl {TESTED_VERL} only, and this is verl {verl.__version__}. "
            f"Run: pip install verl=={TESTED_VERL}"
        )
    settings = GiftSettings.parse(gift, "gift")
    refuse_other_engines(actor["strategy"], has_fsdp_config="fsdp_config" in actor)
    from gift_verl.plugin.actor_config import GiftActorConfig  # only now: another verl may lack what it imports

    return GiftActorConfig(gift=settings, run=RunFacts(**gift_run), **actor)


def reference_config(gift: dict[str, object], **reference: object) -> "ReferenceConfig":
    from gift_verl.plugin.actor_config import ReferenceConfig

    return ReferenceConfig(gift=GiftSettings.parse(gift, "gift"), **reference)
