"""The CPU rollout's server, given the weights that verl's actor sends."""

import asyncio

import pytest
import torch
from support import reference
from support.worker import Actor, config_for, whole_weights


def _sent_weights(config):
    actor = Actor(config)
    actor.disturb()
    sent, _ = actor.engine.get_per_tensor_param()
    return {name: weight.detach().clone() for name, weight in sent}, whole_weights(actor.engine.module)


@pytest.mark.parametrize("name", ["qwen3_5", "gemma3", "mistral3", "cohere", "phi", "olmo3_yarn"])
def test_it_samples_from_the_actors_own_distribution(ranks, models, name):
    from verl.utils.config import omega_conf_to_dataclass

    from gift_verl.cpu.rollout import TransformersServer

    config, prompts = config_for(models(name)), [list(range(5, 30)), [7, 8, 9]]
    ((sent, weights),) = ranks(1).run(_sent_weights, config)

    async def sampled():
        server = TransformersServer(
            omega_conf_to_dataclass(config.actor_rollout_ref.rollout), config.actor_rollout_ref.model, 0
        )
        torch.set_num_threads(1)
        await server.stage_weights(sent)
        await server.commit_weights(step=1)
        options = {"temperature": 1.0, "top_k": -1, "top_p": 1.0, "max_tokens": 5, "logprobs": True}
        return await asyncio.gather(*(server.generate(prompt, options) for prompt in prompts))

    actor = reference.plain_model(config, weights)
    for prompt, output in zip(prompts, asyncio.run(sampled()), strict=True):
        expected = reference.log_probs_of(reference.response_logits(actor, prompt, output.token_ids), output.token_ids)
        # verl may send the weights in bfloat16.
        torch.testing.assert_close(torch.tensor(output.log_probs), expected.float(), rtol=0, atol=0.05)
