"""The `verl.plugins` entry point. Does nothing unless VERL_PLATFORM=cpu."""

import os


def _replica_class() -> type:
    from gift_verl.cpu.rollout import TransformersReplica

    return TransformersReplica


if os.environ.get("VERL_PLATFORM") == "cpu":
    # verl then calls the platform's set_device in each worker, which is where the process group is made.
    os.environ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"] = "1"
    # The FSDP engines are registered for CUDA only, but run anywhere.
    os.environ["VERL_ENGINE_DEVICE"] = "cuda"

    # isort: off
    import gift_verl.cpu.platform
    import gift_verl.model.attention  # noqa: F401  (the runtime's attention, for verl's own engine too)
    from gift_verl.private import register_rollout_adapter
    from verl.workers.rollout.replica import RolloutReplicaRegistry

    RolloutReplicaRegistry.register("transformers", _replica_class)
    register_rollout_adapter("transformers", "gift_verl.cpu.rollout.TransformersAdapter")
