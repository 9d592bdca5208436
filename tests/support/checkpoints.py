"""Checkpoints from verl's own actor, and what an export of them must give."""

import torch
from peft import LoraConfig, get_peft_model
from verl.utils import tensordict_utils as tu

from support import tiny
from support.worker import Actor, rollouts


def log_probs_of_actor(actor):
    """For the first row, on rank 0."""
    row = rollouts()[0]
    return tu.get(actor.infer(rollouts()), "log_probs").unbind()[0][len(row.prompt) - 1 : -1].clone()


def trained(config, step):
    """On a rank: save a disturbed actor in the folder `step`."""
    actor = Actor(config)
    actor.disturb()
    log_probs = log_probs_of_actor(actor)
    actor.worker.save_checkpoint(f"{step}/actor", global_step=1)
    return log_probs


@torch.no_grad()
def log_probs_of_model(model):
    row = rollouts()[0]
    logits = model(input_ids=torch.tensor([row.prompt + row.response])).logits[0, len(row.prompt) - 1 : -1]
    return logits.log_softmax(-1).gather(1, torch.tensor(row.response)[:, None])[:, 0]


def assert_gives(folder, log_probs, tolerance=1e-4):
    found = log_probs_of_model(tiny.load_model(folder, dtype=torch.float32))
    torch.testing.assert_close(found, log_probs, atol=tolerance, rtol=0)


def save_adapter(base, folder, **settings):
    """An adapter that changes the model `base`."""
    settings = {"task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 16, "target_modules": ["q_proj", "v_proj"], **settings}
    torch.manual_seed(0)
    model = get_peft_model(tiny.load_model(base), LoraConfig(**settings))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.05)
    model.save_pretrained(folder)
    return folder
