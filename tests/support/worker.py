"""Drives verl's own actor worker on gloo ranks, without Ray."""

import random
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.tensor import DTensor
from verl.utils import tensordict_utils as tu
from verl.utils.metric import reduce_metrics
from verl.workers.engine_workers import ActorRolloutRefWorker

from support import tiny
from support.config import grpo_overrides, quickly_composed

TEMPLATE = "gift.teacher.template='{{ question }} Hint: {{ solution }}'"
ULYSSES = [
    "A.actor.ulysses_sequence_parallel_size=2",
    "A.model.external_lib=support.attention",
    "A.model.override_config.attn_implementation=gloo_ulysses",
]


def fixed_batches(size):
    return [
        "A.actor.use_dynamic_bsz=false",
        f"A.actor.ppo_micro_batch_size_per_gpu={size}",
        f"A.rollout.log_prob_micro_batch_size_per_gpu={size}",
        f"A.ref.log_prob_micro_batch_size_per_gpu={size}",
    ]


def config_for(model, *overrides, gift="default"):
    """Coverage is 1 at step 1, 1/2 at step 2 and 0 from step 3. The weights stay as they are unless lr is set."""
    plugin = [
        f"+gift@_global_={gift}",
        TEMPLATE,
        "gift.hold_steps=1",
        "gift.exit_step=3",
        "gift.top_k=20",
        "gift.chunk_size=16",
    ]
    optimizer = ["A.actor.optim.lr=0.0", "A.actor.optim.clip_grad=1e9", "A.actor.ppo_max_token_len_per_gpu=160"]
    return quickly_composed(*grpo_overrides(model), *(plugin if gift else []), *optimizer, *overrides)


@dataclass
class Rollout:
    messages: list
    solution: str
    response: list
    mask: list
    advantage: float
    weights: list | None = None
    old_log_probs: torch.Tensor | None = None
    prompt: list = field(default_factory=list)
    group: str | None = None  # by default each row is a group of its own
    reward: float = 0.0
    feedback: str | None = None
    answer: str = "4"
    rollout_log_probs: torch.Tensor | None = None


def rollouts(count=8, seed=0, *, weighted=False, tool_tokens=False, system=False, zero_advantage=()):
    rng, tokenizer, rows = random.Random(seed), tiny.shared_tokenizer(), []
    for index in range(count):
        length = 1 if index == 3 else rng.randint(2, 15)
        response = [rng.randrange(256) for _ in range(length - 1)] + [tokenizer.eos_token_id if index % 2 else 7]
        messages = [{"role": "system", "content": "Be brief."}] * system
        messages.append({"role": "user", "content": "".join(rng.choices("abc+?", k=rng.randint(1, 12)))})
        rows.append(
            Rollout(
                messages,
                solution="".join(rng.choices("xyz=12", k=rng.randint(1, 40))),
                response=response,
                mask=[int(not (tool_tokens and 2 <= position < 5)) for position in range(length)],
                advantage=0.0 if index in zero_advantage else rng.gauss(0, 1),
                weights=[rng.uniform(0.3, 2) for _ in response] if weighted else None,
                prompt=tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False),
            )
        )
    return rows


def filler(source):
    """As verl's padding rows are."""
    end = tiny.shared_tokenizer().eos_token_id
    return Rollout(source.messages, source.solution, [end], [0], 0.0, source.weights and [1.0], prompt=[end] * 127)


def batch_of(rows, numbers, **settings):
    rows = [rows[number] for number in numbers]

    def nested(values):
        return torch.nested.as_nested_tensor([torch.as_tensor(value) for value in values], layout=torch.jagged)

    columns = {
        "number": torch.tensor(list(numbers)),
        "uid": [row.group or str(number) for row, number in zip(rows, numbers, strict=True)],
        "session_id": list(numbers),
        "extra_fields": [{"reward_extra_info": {"feedback": row.feedback}} for row in rows],
        "rm_scores": nested([0.0] * (len(row.response) - 1) + [row.reward] for row in rows),
        "raw_prompt": [row.messages for row in rows],
        "extra_info": [{"solution": row.solution} for row in rows],
        "reward_model": [{"ground_truth": row.answer} for row in rows],
        "prompts": nested(row.prompt for row in rows),
        "responses": nested(row.response for row in rows),
        "input_ids": nested(row.prompt + row.response for row in rows),
        "position_ids": nested(torch.arange(len(row.prompt + row.response)) for row in rows),
        "response_mask": nested(row.mask for row in rows),
        "loss_mask": nested(row.mask for row in rows),
        "advantages": nested([row.advantage * valid for valid in row.mask] for row in rows),
    }
    if rows[0].old_log_probs is not None:
        columns["old_log_probs"] = nested(row.old_log_probs for row in rows)
        columns["ref_log_prob"] = nested(row.old_log_probs - 0.3 for row in rows)
    if rows[0].rollout_log_probs is not None:
        columns["rollout_log_probs"] = nested(row.rollout_log_probs for row in rows)
    if rows[0].weights is not None:
        columns["rollout_is_weights"] = nested(row.weights for row in rows)
    return tu.get_tensordict(columns, settings)


def whole_weights(module):
    if isinstance(module, FSDP):
        with FSDP.summon_full_params(module, writeback=False):
            weights = {name: weight.detach().to("cpu", copy=True) for name, weight in module.named_parameters()}
        return {name.replace("_fsdp_wrapped_module.", ""): weight for name, weight in weights.items()}
    weights = {name: weight.detach() for name, weight in module.named_parameters()}
    whole = (
        DTensor.full_tensor if dist.get_world_size() > 1 else DTensor.to_local
    )  # an offloaded shard cannot be gathered
    return {name: (whole(w) if isinstance(w, DTensor) else w).to("cpu", copy=True) for name, w in weights.items()}


def local(tensor):
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor.data


class Actor:
    def __init__(self, config):
        self.config = config
        self.worker = ActorRolloutRefWorker(config.actor_rollout_ref, role="actor")
        self.worker.init_model()
        self.engine = self.worker.actor.engine
        self.sub_batches, self.gradients = [], None

        def recording_loss(model_output, data, dp_group=None):
            self.sub_batches.append(data["number"].tolist())
            return self.worker.loss_fn(model_output=model_output, data=data, dp_group=dp_group)

        self.worker.actor.set_loss_fn(recording_loss)
        self.engine.optimizer.register_step_pre_hook(self._keep_gradients)

    @torch.no_grad()
    def _keep_gradients(self, *_):
        """FSDP1 gathers weights but not gradients, so lend the gradients the weights' place."""
        shards = list(self.engine.module.parameters())
        saved = [local(shard).clone() for shard in shards]
        for shard in shards:
            local(shard).copy_(torch.zeros(()) if shard.grad is None else local(shard.grad))
        self.gradients = whole_weights(self.engine.module)
        for shard, value in zip(shards, saved, strict=True):
            local(shard).copy_(value)

    @torch.no_grad()
    def disturb(self):
        """Move away from the starting weights, as training would."""
        generator = torch.Generator().manual_seed(dist.get_rank())
        for shard in self.engine.module.parameters():
            if shard.requires_grad:
                local(shard).add_(0.03 * torch.randn(local(shard).shape, generator=generator).to(local(shard)))

    def _mine(self, rows):
        share = len(rows) // self.engine.get_data_parallel_size()
        return range(share * self.engine.get_data_parallel_rank(), share * (self.engine.get_data_parallel_rank() + 1))

    def infer(self, rows, **settings):
        temperature = self.config.actor_rollout_ref.rollout.temperature
        batch = batch_of(
            rows, self._mine(rows), temperature=temperature, calculate_entropy=True, compute_loss=False, **settings
        )
        return self.worker.compute_log_prob(batch)

    def update(self, rows, mini_batches=1, **settings):
        actor = self.config.actor_rollout_ref.actor
        self.sub_batches.clear()
        batch = batch_of(
            rows,
            self._mine(rows),
            temperature=self.config.actor_rollout_ref.rollout.temperature,
            calculate_entropy=actor.entropy_coeff != 0,
            global_batch_size=len(rows) // mini_batches,
            mini_batch_size=len(rows) // mini_batches,
            epochs=actor.ppo_epochs,
            **settings,
        )
        torch.manual_seed(0)
        output = self.worker.update_actor(batch)
        return None if output is None else reduce_metrics(tu.get(output, "metrics"))


def one_update(config, rows, step, disturbed=True):
    """On a rank: an update at `step`, from disturbed weights."""
    actor = Actor(config)
    with actor.engine.eval_mode():  # which fetches offloaded weights
        if disturbed:
            actor.disturb()
        weights = whole_weights(actor.engine.module)
    for _ in range(step - 1):
        actor.engine.lr_scheduler_step()
    if "gift" in config and "sibling" in config.gift.teacher.show:
        actor.infer(rows)  # verl's pass for the old log-probs, where siblings are found
    metrics = actor.update(rows)
    last_epoch = actor.sub_batches[-len(actor.sub_batches) // config.actor_rollout_ref.actor.ppo_epochs :]
    return {
        "weights": weights,
        "gradients": actor.gradients,
        "metrics": metrics,
        "sub_batches": last_epoch if metrics else [],  # sequence-parallel peers hold the same rows
    }
