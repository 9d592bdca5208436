"""verl's FSDP engine with the chunked head in place of full logits. On its own it serves the reference model."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from tensordict import TensorDict
from torch import Tensor
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id, get_device_name
from verl.utils.ulysses import gather_outputs_and_unpad, get_ulysses_sequence_parallel_rank
from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead

from gift_verl.method.compact import Compact
from gift_verl.method.reduction import Reduction
from gift_verl.model.head import ChunkedHead
from gift_verl.model.passes import Reduce, student_pass
from gift_verl.model.sequences import Sequences
from gift_verl.model.tap import HeadTap
from gift_verl.plugin.entry import unsharded_attention_error


def with_fields(config: Any, **changes: Any) -> Any:
    """A copy of one of verl's frozen configs, made without running its set-up again."""
    changed = copy.copy(config)
    vars(changed).update(changes)
    return changed


def sequences_of(batch: TensorDict) -> Sequences:
    return Sequences(batch["prompts"].unbind(), batch["responses"].unbind())


def nested(rows: Sequence[Tensor]) -> Tensor:
    return torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)


def over_whole_rows(sequences: Sequences, per_response: Sequence[Tensor]) -> Tensor:
    """verl's layout: an entry for every position of prompt and response, about the token that follows it."""
    rows = zip(sequences.prompts, per_response, strict=True)
    return nested([F.pad(values.float(), (len(prompt) - 1, 1)) for prompt, values in rows])


# verl's registry refuses a second engine for a backend, so ours have backends of their own.
@EngineRegistry.register(model_type="language_model", backend="chunked_head", device="cuda")
class ChunkedHeadEngine(FSDPEngineWithLMHead):
    backend = "chunked_head"

    @classmethod
    def select(cls, engine_config: Any, owner: Any) -> None:
        """Make verl build this class from `engine_config`, and let it find the actor or reference config."""
        vars(engine_config).update(strategy=cls.backend, owner=owner)

    def __init__(self, model_config: Any, engine_config: Any, optimizer_config: Any, checkpoint_config: Any) -> None:
        if hasattr(model_config.hf_config, "vision_config"):
            raise ValueError(
                "GIFT does not support models that take images. Point actor_rollout_ref.model.path at a text model."
            )
        self.owner = engine_config.owner
        vars(engine_config).update(strategy=self.owner.strategy)
        # verl's fused kernels bypass the head module. The chunked head does their job.
        model_config = with_fields(model_config, use_fused_kernels=False)
        super().__init__(model_config, engine_config, optimizer_config, checkpoint_config)

    def _build_fsdp_module(self, module: Any) -> Any:
        self.tap = HeadTap(module.get_base_model() if self.model_config.lora_rank > 0 else module)
        return super()._build_fsdp_module(module)

    def head_for(self, batch: TensorDict, entropy: bool = False) -> ChunkedHead:
        reduction = Reduction(
            temperature=float(batch["temperature"]),
            softcap=self.tap.softcap,
            entropy=entropy or tu.get(batch, "calculate_entropy", False),
            compiled=self.engine_config.use_torch_compile and get_device_name() == "cuda",
        )
        return ChunkedHead(reduction=reduction, chunk_size=self.owner.gift.chunk_size)

    def forward(self, sequences: Sequences, reduce: Reduce, aligned: Tensor) -> Tensor:
        """`model.passes.Forward`, in verl's packed, padded or sequence-parallel layout."""
        call_model, width = self._model_call(sequences)
        positions = sequences.predicting_positions(None if self.use_remove_padding else width)
        shards = self.ulysses_sequence_parallel_size
        shard = get_ulysses_sequence_parallel_rank() if shards > 1 else 0
        bounds = [*torch.searchsorted(positions, torch.arange(shards) * width).tolist(), len(positions)]
        mine = slice(bounds[shard], bounds[shard + 1])
        local = (positions[mine] - shard * width).to(aligned.device, non_blocking=True)
        result = self.tap.run(call_model, lambda hidden, weight: reduce(hidden[local], weight, aligned[mine]))
        if shards == 1:
            return result
        counts = [end - start for start, end in pairwise(bounds)]
        gathered = gather_outputs_and_unpad(F.pad(result, (0, 0, 0, max(counts) - len(result))), gather_dim=0)
        return torch.cat([part[:count] for part, count in zip(gathered.chunk(shards), counts, strict=True)])

    def forward_step(self, micro_batch: TensorDict, loss_function: Any, forward_only: bool) -> tuple[Tensor, dict]:
        batch = micro_batch.to(get_device_id())
        sequences = sequences_of(batch)
        student = student_pass(self.forward, self.head_for(batch), sequences)
        output = self.model_output(batch, sequences, student)
        if loss_function is None:
            return self.step_result(torch.ones(()), {}, output)
        return self.step_result(*self.verl_loss(loss_function, output, batch), output)

    def verl_loss(self, loss_function: Any, output: dict[str, Tensor], batch: TensorDict) -> tuple[Tensor, dict]:
        return loss_function(model_output=output, data=batch, dp_group=self.get_data_parallel_group())

    @staticmethod
    def model_output(batch: TensorDict, sequences: Sequences, student: Compact) -> dict[str, Tensor]:
        per_token = {"log_probs": student.action_log_probs}
        if tu.get(batch, "calculate_entropy", False):
            per_token["entropy"] = student.entropy
        return {name: over_whole_rows(sequences, sequences.by_row(values)) for name, values in per_token.items()}

    @staticmethod
    def step_result(loss: Tensor, metrics: dict, output: dict[str, Tensor]) -> tuple[Tensor, dict]:
        detached = {name: values.detach() for name, values in output.items()}
        return loss, {"model_output": detached, "loss": loss.item(), "metrics": metrics}

    def build_model(self) -> None:
        """The sharded model, without a checkpoint manager. Its optimiser holds no state until it steps."""
        self._build_model_optimizer()

    @torch.no_grad()
    def verify_model(self) -> None:
        """Try the loaded model on a few tokens, and refuse it if we would compute something else than it does."""
        tokens = torch.arange(1, 1 + 8 * self.ulysses_sequence_parallel_size, device=get_device_id())
        probe = Sequences([tokens[:-1]], [tokens[-1:]])
        with self.eval_mode():
            self.tap.verify(self._model_call(probe)[0])
            if self.use_ulysses_sp:
                changed_start = Sequences([torch.cat([tokens[-1:], tokens[1:-1]])], probe.responses)
                last = [self.forward(one, lambda hidden, *_: hidden, one.actions) for one in (probe, changed_start)]
                if torch.equal(*last):
                    raise unsharded_attention_error(self.owner.run.attention)
            self.reshard()

    def reshard(self) -> None:
        """FSDP leaves some weights gathered after a forward, expecting a backward. Those copies would go stale."""
        for module in self.module.modules():
            if isinstance(module, FSDPModule):
                module.reshard()
            elif isinstance(module, FullyShardedDataParallel):
                handle = module._handle
                if handle is not None and handle.uses_sharded_strategy and not handle.needs_unshard():
                    handle.reshard(free_unsharded_flat_param=True)

    def _model_call(self, sequences: Sequences) -> tuple[Callable[[], Any], int]:
        """A call of the model on this rank's share of the tokens, and the length of each row that it is given."""
        batch = tu.get_tensordict(
            {"input_ids": nested(sequences.rows), "position_ids": nested(sequences.position_ids)},
            {"temperature": 1.0, "use_remove_padding": self.use_remove_padding},
        )
        inputs, _ = self.prepare_model_inputs(batch)
        call = partial(self.module, **inputs, use_cache=False)
        if (dtype := self._autocast_dtype) != torch.float32:
            call = torch.autocast(get_device_name(), dtype=dtype)(call)
        return call, inputs["input_ids"].shape[1]
