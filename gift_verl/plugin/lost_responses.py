"""verl's agent loop, with a count of the responses that it drops, and without the rewards that are not numbers.

verl logs a response whose reward raises and trains on without it. A NaN reward it keeps, which spoils the update.
"""

import os
from pathlib import Path

import ray
import torch
from tensordict import TensorDict
from verl.experimental.agent_loop.agent_loop import AgentLoopOutput
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopManagerTQ, AgentLoopWorkerTQ

from gift_verl.plugin.text_only import TextPositions
from gift_verl.private import AgentLoopManagerInternals, class_behind
from gift_verl.public_settings import Censor
from gift_verl.report.losses import FILE_VARIABLE, TRAINING, VALIDATION, Losses

LARGEST_REWARD = torch.finfo(torch.float32).max


class CountingWorker(TextPositions, class_behind(AgentLoopWorkerTQ)):  # type: ignore[misc]
    def __init__(self, *args: object, **kwargs: object) -> None:
        # Ray would send an inherited __init__ to the worker with a copy of its class, in which super() fails.
        super().__init__(*args, **kwargs)
        self._censor = Censor().learn(self.config)

    def report_to(self, losses: ray.actor.ActorHandle) -> None:
        """`losses` is the actor that counts for all the workers."""
        self._losses = losses

    async def grade(self, outputs: list[AgentLoopOutput], row: dict[str, object]) -> None:
        await super().grade(outputs, row)
        reward = outputs[-1].reward_score
        graded_later = reward is None and self.reward_loop_worker_handles is None  # by a colocated reward model
        if not graded_later and (reward is None or not abs(float(reward)) <= LARGEST_REWARD):
            raise ValueError(f"the reward is {reward}")

    async def roll_out(self, sampling_params: dict, trajectory: dict, **kwargs: object) -> object:
        try:
            return await super().roll_out(sampling_params, trajectory, **kwargs)
        except Exception as error:
            cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
            reason = " ".join(self._censor(f"{type(cause).__name__}: {cause}").split()).removesuffix(":")[:200]
            await self._losses.lose.remote(_phase(trajectory["validate"]), int(trajectory["step"]), reason)
            raise


class CountingManager(AgentLoopManagerInternals, AgentLoopManagerTQ):
    """For `actor_rollout_ref.rollout.agent.agent_loop_manager_class`. It runs in the trainer's process."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.agent_loop_workers_class = ray.remote(CountingWorker)
        file = os.environ.get(FILE_VARIABLE)
        self._losses = ray.remote(num_cpus=0)(Losses).remote(self.config, Path(file) if file else None)

    async def start_workers(self) -> None:
        await super().start_workers()
        for worker in self.agent_loop_workers:
            await worker.report_to.remote(self._losses)

    def generate_sequences(self, prompts: TensorDict) -> None:
        """Tell of the losses so far, and stop the run or else send `prompts` to the workers."""
        news, reason_to_stop = ray.get([self._losses.news.remote(), self._losses.reason_to_stop.remote()])
        for sentence in news:
            print(f"Warning: {sentence}", flush=True)
        if reason_to_stop:
            raise RuntimeError(reason_to_stop)
        validating = "validate" in prompts and prompts["validate"]
        rollout = self.config.actor_rollout_ref.rollout
        responses = len(prompts) * (rollout.val_kwargs.n if validating else rollout.n)
        if "__rollout_n__" in prompts:  # a data set may ask for its own number of responses to each prompt
            responses = sum(map(int, prompts["__rollout_n__"]))
        ray.get(self._losses.ask.remote(_phase(validating), int(prompts["global_steps"]), responses))
        super().generate_sequences(prompts)


def _phase(validating: bool) -> str:
    return VALIDATION if validating else TRAINING
