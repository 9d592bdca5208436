"""A verl rollout on transformers: a server that batches requests, and the two classes that verl reaches it by."""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Any

import ray
import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from transformers.utils.logging import disable_progress_bar
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.model import get_hf_auto_model_class
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.config import HFModelConfig, RolloutConfig
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput
from verl.workers.rollout.utils import get_vision_placeholder_token_ids

from gift_verl.cpu.machine import usable_cores
from gift_verl.model.attention import settle_attention
from gift_verl.model.families import correct_model
from gift_verl.model.sampling import Sampling, end_token_ids, sample
from gift_verl.private import set_main_server

QUIET_SECONDS = 0.05  # verl sends a step's requests one by one; a gap this long ends a batch
BUCKET_BYTES = 2**26

Weights = Iterable[tuple[str, Tensor]] | AsyncIterable[tuple[str, Tensor]]


def server_name(replica_rank: int) -> str:
    return f"transformers_rollout_{replica_rank}"


@dataclass
class Request:
    prompt: list[int]
    sampling: Sampling
    result: asyncio.Future = field(default_factory=asyncio.Future)


class TransformersServer:
    def __init__(self, config: RolloutConfig, model_config: HFModelConfig, replica_rank: int) -> None:
        torch.set_num_threads(usable_cores())
        disable_progress_bar()
        self.config, model = config, omega_conf_to_dataclass(model_config)
        self.end_ids = set() if config.ignore_eos else end_token_ids(model.tokenizer, model.generation_config)
        # As verl has vLLM do: it cannot place a response that holds an image's token but no image.
        self.banned_ids = tuple(get_vision_placeholder_token_ids(model.processor))
        self.hf_config = model.hf_config
        settle_attention(self.hf_config)
        with torch.device("meta"):  # the weights come from the actor
            self.model = get_hf_auto_model_class(self.hf_config).from_config(
                self.hf_config, trust_remote_code=model.trust_remote_code
            )
        self.generator = torch.Generator()
        self.seed = config.seed + 1000 * replica_rank
        self.step: int | None = None
        self.staged: dict[str, Tensor] = {}
        self.waiting: list[Request] = []
        self.turn, self.running = asyncio.Lock(), asyncio.Event()
        self.running.set()

    async def stage_weights(self, weights: dict[str, Tensor]) -> None:
        self.staged |= weights

    async def commit_weights(self, step: int | None) -> None:
        weights, self.staged = self.staged, {}
        dtype = PrecisionType.to_dtype(self.config.dtype)
        # from_pretrained, unlike load_state_dict, knows the names under which verl sends experts.
        model, report = type(self.model).from_pretrained(
            None, config=self.hf_config, state_dict=weights, dtype=dtype, output_loading_info=True
        )
        if report["missing_keys"]:
            raise ValueError(f"The actor sent no weights for {sorted(report['missing_keys'])[:3]}.")
        correct_model(model)
        self.model, self.step = model, step
        self.generator.manual_seed(self.seed * 10**6 + (step or 0))  # so that a resumed run does not repeat step 1

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: object) -> TokenOutput:
        sampling = Sampling(
            max_new_tokens=sampling_params.get("max_tokens", self.config.response_length),
            banned_ids=self.banned_ids,
            **{name: sampling_params[name] for name in ("temperature", "top_k", "top_p")},
        )
        request = Request(prompt_ids, sampling)
        self.waiting.append(request)
        async with self.turn:
            while not request.result.done():
                await self._serve_one_batch()
        drawn, step = request.result.result()
        return TokenOutput(
            token_ids=drawn.ids,
            log_probs=drawn.log_probs if sampling_params.get("logprobs") else None,
            stop_reason="completed",
            extra_fields={"global_steps": step},
        )

    async def _serve_one_batch(self) -> None:
        await self.running.wait()
        seen = 0
        while seen < len(self.waiting) < self.config.max_num_seqs:
            seen = len(self.waiting)
            await asyncio.sleep(QUIET_SECONDS)
        sampling, step = self.waiting[0].sampling, self.step
        batch = [request for request in self.waiting if request.sampling == sampling][: self.config.max_num_seqs]
        batch.sort(key=lambda request: request.prompt)
        prompts = [request.prompt for request in batch]
        try:
            samples = await asyncio.to_thread(sample, self.model, prompts, sampling, self.end_ids, self.generator)
        except Exception as error:  # every caller must hear of it
            for request in batch:
                request.result.set_exception(error)
        else:
            for request, drawn in zip(batch, samples, strict=True):
                request.result.set_result((drawn, step))
        self.waiting = [request for request in self.waiting if not request.result.done()]

    async def abort_all_requests(self, reject_request: bool = False) -> None:
        self.running.clear()  # requests wait instead; a batch under way ends on the weights that it began with

    async def resume_generation(self) -> None:
        self.running.set()

    async def _nothing_to_free(self) -> None: ...

    wake_up = sleep = clear_kv_cache = release_kv_cache = resume_kv_cache = _nothing_to_free


class TransformersReplica(RolloutReplica):
    async def launch_servers(self) -> None:
        name = server_name(self.replica_rank)
        options = ray.remote(TransformersServer).options(name=name, num_cpus=0, max_concurrency=self.max_concurrency)
        server = options.remote(self.config, self.model_config, self.replica_rank)
        await server.wake_up.remote()
        self.servers = [server]
        set_main_server(self, server, name)


class TransformersAdapter(BaseRollout):
    """Lives in each training worker, and passes the actor's weights to the server."""

    def __init__(
        self,
        config: RolloutConfig,
        model_config: HFModelConfig,
        device_mesh: DeviceMesh,
        replica_rank: int = -1,
        **_: object,
    ) -> None:
        super().__init__(config, model_config, device_mesh)
        replica, self.rank_in_replica = divmod(int(os.environ["RANK"]), self.config.tensor_model_parallel_size)
        self.replica_rank = replica if replica_rank < 0 else replica_rank

    async def resume(self, tags: list[str]) -> None: ...

    async def release(self) -> None: ...

    async def update_weights(
        self, weights: Weights, global_steps: int | None = None, peft_config: object = None, **_: object
    ) -> None:
        if peft_config is not None:
            raise ValueError("The CPU rollout takes merged weights. Set actor_rollout_ref.model.lora.merge=true.")
        server = ray.get_actor(server_name(self.replica_rank))
        dtype = PrecisionType.to_dtype(self.config.dtype)
        bucket: dict[str, Tensor] = {}
        async for name, weight in _each(weights):  # gathering a weight is a collective call, so every rank iterates
            if self.rank_in_replica == 0:
                bucket[name] = weight.detach().to(dtype, copy=True)
            if sum(tensor.nbytes for tensor in bucket.values()) >= BUCKET_BYTES:
                await server.stage_weights.remote(bucket)
                bucket = {}
        if self.rank_in_replica == 0:
            await server.stage_weights.remote(bucket)
            await server.commit_weights.remote(global_steps)


async def _each(weights: Weights) -> AsyncIterator[tuple[str, Tensor]]:
    """Standalone replicas get their weights as an async iterator, colocated ones as a plain one."""
    if isinstance(weights, AsyncIterable):
        async for item in weights:
            yield item
    else:
        for item in weights:
            yield item
