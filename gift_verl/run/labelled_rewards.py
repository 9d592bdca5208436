"""Labels each response with its benchmark and problem. verl's dump lacks both, but keeps what a reward returns."""

import copy
import hashlib
import json

from omegaconf import DictConfig, OmegaConf
from transformers import PreTrainedTokenizerBase
from verl import DataProto
from verl.experimental.reward_loop.reward_manager.base import RawRewardFn, RewardManagerBase
from verl.trainer.ppo.reward import load_reward_manager


def label_rewards(config: DictConfig) -> None:
    """Put `LabelledRewards` around the reward manager that `config` names."""
    reward, model = config.reward, config.reward.reward_model
    if model.enable and not (reward.custom_reward_function.path and model.enable_resource_pool):
        raise ValueError(
            "eval can use a reward model only through reward.custom_reward_function, with "
            "reward.reward_model.enable_resource_pool=true. Set those, or reward.reward_model.enable=false."
        )
    OmegaConf.update(reward, "labelled_manager", OmegaConf.to_container(reward.reward_manager), force_add=True)
    reward.reward_manager.merge_with(
        {"source": "importlib", "name": LabelledRewards.__name__, "module": {"path": f"pkg://{__name__}"}}
    )


class LabelledRewards(RewardManagerBase):
    """Grades with the recipe's own reward manager, which verl builds as it does in training."""

    def __init__(
        self, config: DictConfig, tokenizer: PreTrainedTokenizerBase, compute_score: RawRewardFn, **options: object
    ) -> None:
        super().__init__(config, tokenizer, compute_score)
        original = copy.deepcopy(config)
        original.reward.reward_manager = config.reward.labelled_manager
        self._manager = load_reward_manager(original, tokenizer, **options)

    async def run_single(self, data: DataProto) -> dict[str, object]:
        """The grade of the response in `data`, with its labels."""
        row = {name: column[-1] for name, column in data.non_tensor_batch.items()}
        problem = json.dumps(
            [list(row["raw_prompt"]), row["reward_model"]["ground_truth"]], sort_keys=True, default=str
        )
        labels = {
            "benchmark": str(row["data_source"]),
            "problem_digest": hashlib.sha256(problem.encode()).hexdigest()[:16],
        }
        result = await self._manager.run_single(data)
        return result | {"reward_extra_info": result["reward_extra_info"] | labels}
