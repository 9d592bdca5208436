"""verl's FSDP engine with the chunked head in place of full logits. On its own it serves the reference model."""

from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from tensordict import TensorDict
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from transformers import PreTrainedModel
from verl.trainer.config import CheckpointConfig
from verl.utils import tensordict_utils as tu
from verl.utils.activation_offload import enable_activation_offloading
from verl.utils.device import get_device_id, get_device_name
from verl.utils.ulysses import gather_outputs_and_unpad, get_ulysses_sequence_parallel_rank
from verl.workers.config import FSDPOptimizerConfig, HFModelConfig
from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead

from gift_verl.config.refusals import leaking_rows_error, unsharded_attention_error
from gift_verl.model.attention import settle_attention
from gift_verl.model.families import correct_model
from gift_verl.model.head import ChunkedHead
from gift_verl.model.passes import Reduce, Scorer, reduce_at, rows_leak
from gift_verl.model.sequences import Sequences
from gift_verl.model.tap import HeadTap, ModelCall
from gift_verl.plugin.batch import (
    LossFunction,
    ModelOutput,
    model_output,
    most_of_any_rank,
    nested,
    per_token_results,
    sequences_of,
)
from gift_verl.plugin.engine_configs import HEAD_BACKEND, HeadEngineConfig, with_fields
from gift_verl.private import EngineInternals, reshard_fsdp1

StepResult = tuple[Tensor, dict[str, object]]


@EngineRegistry.register(model_type="language_model", backend=HEAD_BACKEND, device="cuda")
class ChunkedHeadEngine(EngineInternals, FSDPEngineWithLMHead):
    def __init__(
        self,
        model_config: HFModelConfig,
        engine_config: HeadEngineConfig,
        optimizer_config: FSDPOptimizerConfig,
        checkpoint_config: CheckpointConfig,
    ) -> None:
        self.chunk_size, self._model_setting = engine_config.chunk_size, engine_config.model_setting
        self._offloads_activations = model_config.enable_activation_offload
        settle_attention(model_config.hf_config)
        # verl's fused kernels bypass the head module, and the chunked head does their job. For the offload, see below.
        model_config = with_fields(model_config, use_fused_kernels=False, enable_activation_offload=False)
        engine_config = with_fields(engine_config, strategy=engine_config.sharding)
        super().__init__(model_config, engine_config, optimizer_config, checkpoint_config)

    def shard_model(self, module: nn.Module) -> nn.Module:
        model: PreTrainedModel = module.get_base_model() if self.model_config.lora_rank > 0 else module  # type: ignore[operator]
        correct_model(model)
        self.tap, decoder = HeadTap(model, self._model_setting), model.get_decoder()
        sharded = super().shard_model(module)
        if self._offloads_activations:
            # On the whole model verl would count an untied head as a layer, and wait for an output that we discard.
            enable_activation_offloading(
                decoder, self.engine_config.strategy, self.model_config.enable_gradient_checkpointing
            )
        return sharded

    def scorer(self, temperature: float, entropy: bool = False, vocab: int | None = None) -> Scorer:
        compiled = self.engine_config.use_torch_compile and get_device_name() == "cuda"
        reduction = self.tap.reduction(temperature, entropy=entropy, compiled=compiled)
        return Scorer(self.forward, ChunkedHead(reduction=reduction, chunk_size=self.chunk_size), vocab)

    def forward(self, sequences: Sequences, reduce: Reduce) -> Tensor:
        """`model.passes.Forward`, in verl's packed, padded or sequence-parallel layout."""
        call_model, width = self._model_call(sequences)
        positions = sequences.predicting_positions(None if self.use_remove_padding else width)
        shards = self.ulysses_sequence_parallel_size
        shard = get_ulysses_sequence_parallel_rank() if shards > 1 else 0
        # Each shard holds `width` consecutive positions, and so a consecutive run of the response tokens.
        bounds = [*torch.searchsorted(positions, torch.arange(shards) * width).tolist(), len(positions)]
        my_tokens = slice(bounds[shard], bounds[shard + 1])
        my_positions = (positions[my_tokens] - shard * width).to(sequences.actions.device, non_blocking=True)
        result = self.tap.run(call_model, partial(reduce_at, reduce, my_positions, my_tokens))
        if shards == 1:
            return result
        counts = [end - start for start, end in pairwise(bounds)]
        gathered = gather_outputs_and_unpad(F.pad(result, (0, 0, 0, max(counts) - len(result))), gather_dim=0)
        return torch.cat([part[:count] for part, count in zip(gathered.chunk(shards), counts, strict=True)])

    def forward_step(
        self, micro_batch: TensorDict, loss_function: LossFunction | None, forward_only: bool
    ) -> StepResult:
        batch = micro_batch.to(get_device_id())
        sequences, entropy = sequences_of(batch), tu.get(batch, "calculate_entropy", False)
        student = self.scorer(float(batch["temperature"]), entropy)(sequences)
        output = model_output(sequences, per_token_results(student, entropy))
        if loss_function is None:
            return step_result(torch.ones(()), {}, output)
        return step_result(
            *loss_function(model_output=output, data=batch, dp_group=self.get_data_parallel_group()), output
        )

    @torch.no_grad()
    def verify_model(self) -> None:
        """Try the loaded model on a few tokens, and refuse it if we would compute something else than it does."""
        tokens = torch.arange(1, 1 + 8 * self.ulysses_sequence_parallel_size, device=get_device_id())
        prompt, other_prompt, response = tokens[:-1], torch.cat([tokens[-1:], tokens[1:-1]]), tokens[-1:]

        def last_hidden_state(prompt: Tensor) -> Tensor:
            return self.forward(Sequences([prompt], [response]), lambda hidden, *_: hidden)

        self.tap.verify(self._model_call(Sequences([prompt], [response]))[0])
        if self.use_ulysses_sp and torch.equal(last_hidden_state(prompt), last_hidden_state(other_prompt)):
            raise unsharded_attention_error(self.model_config.override_config.get("attn_implementation"))
        if most_of_any_rank(int(rows_leak(self.forward, get_device_id()))):
            raise leaking_rows_error(self._model_setting)
        self.reshard()

    def reshard(self) -> None:
        """FSDP leaves some weights gathered after a forward, expecting a backward. Those copies would go stale."""
        for module in self.module.modules():
            if isinstance(module, FSDPModule):
                module.reshard()
            elif isinstance(module, FullyShardedDataParallel):
                reshard_fsdp1(module)

    def _model_call(self, sequences: Sequences) -> tuple[ModelCall, int]:
        """A call of the model on this rank's share of the tokens, and the length of each row that it is given."""
        batch = tu.get_tensordict(
            {"input_ids": nested(sequences.rows), "position_ids": nested(sequences.position_ids)},
            {"temperature": 1.0, "use_remove_padding": self.use_remove_padding},
        )
        inputs, _ = self.prepare_model_inputs(batch)
        call = partial(self.module, **inputs, use_cache=False)
        if self.compute_dtype != torch.float32:
            call = torch.autocast(get_device_name(), dtype=self.compute_dtype)(call)
        return call, inputs["input_ids"].shape[1]


def step_result(loss: Tensor, metrics: dict[str, object], output: ModelOutput) -> StepResult:
    """What verl expects of `forward_step`."""
    detached = {name: values.detach() for name, values in output.items()}
    return loss, {"model_output": detached, "loss": loss.item(), "metrics": metrics}
