"""Takes the place of a causal language model's output layer, without changing the model's code."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

from gift_verl.method.reduction import Reduction
from gift_verl.model.head import HeadWeights

HeadFunction = Callable[[Tensor, HeadWeights], Tensor]  # hidden states [positions, size], the head -> anything
ModelCall = Callable[[], CausalLMOutputWithPast]


class UnsupportedHeadError(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"GIFT computes logits from the hidden states and the head's weight, but {reason}")


class HeadTap:
    """Attach before FSDP wraps the model: the hooks then see the whole weight, and FSDP sees their result."""

    def __init__(self, model: PreTrainedModel, setting: str = "actor_rollout_ref.model.path") -> None:
        """`setting` is the one that named this model, for the advice in a refusal."""
        self._head, self._advice = model.get_output_embeddings(), f"Choose another {setting}."
        if type(self._head) is not nn.Linear:
            raise UnsupportedHeadError(
                f"this head is a {type(self._head).__module__}.{type(self._head).__name__}. If LoRA wraps it, "
                f"leave lm_head out of actor_rollout_ref.model.target_modules. Otherwise: {self._advice}"
            )
        config = model.config.get_text_config()
        # Cohere and Falcon-H1 multiply their logits, and Granite divides them.
        factors = [getattr(config, name, None) or 1 for name in ("logit_scale", "lm_head_multiplier", "logits_scaling")]
        # What the model does to its logits after the head. `verify` shows whether that is all.
        self.after_head = Reduction(
            scale=factors[0] * factors[1] / factors[2], softcap=getattr(config, "final_logit_softcapping", None)
        )
        self._function: HeadFunction | None = None
        self._held: Tensor | None = None
        self._head.register_forward_pre_hook(self._before_head)
        self._head.register_forward_hook(self._after_head)
        model.register_forward_hook(self._after_model)

    def reduction(self, temperature: float, *, entropy: bool, compiled: bool) -> Reduction:
        """The reduction that gives this model's own distribution at `temperature`."""
        return replace(self.after_head, temperature=temperature, entropy=entropy, compiled=compiled)

    def run(self, call_model: ModelCall, function: HeadFunction) -> Tensor:
        """Call the model with `function` in place of its head, and return what `function` returned."""
        self._function = function
        try:
            return call_model().logits
        finally:
            self._function = self._held = None

    @torch.no_grad()
    def verify(self, call_model: ModelCall) -> None:
        """Refuse a model whose own logits differ from ours, whatever it does to them after its head."""

        def raw_logits(hidden: Tensor, head: HeadWeights) -> Tensor:
            return nn.functional.linear(hidden, *head)

        def enlarged(hidden: Tensor, head: HeadWeights) -> Tensor:
            """Small logits would let a cap pass for the identity."""
            return hidden * (30 / self.after_head.scale / (hidden @ head.weight.T).abs().max())

        hidden = self.run(call_model, enlarged)
        # Both calls get these same hidden states, since a model's body may not repeat itself exactly.
        with self._head.register_forward_pre_hook(lambda _, args: (hidden.view_as(args[0]).to(args[0]),), prepend=True):
            own = call_model().logits.flatten(0, -2).float()
            ours = self.after_head.model_logits(self.run(call_model, raw_logits).float())
        if ours.shape != own.shape or not torch.allclose(ours, own, rtol=0.02, atol=0.02):
            raise UnsupportedHeadError(
                f"this model's own logits differ: it masks or otherwise changes them after its head. {self._advice}"
            )

    def _before_head(self, head: nn.Module, args: tuple[Tensor]) -> tuple[Tensor] | None:
        if self._function is None:
            return None
        self._held = args[0].flatten(0, -2)
        return (args[0][..., :0, :],)  # no rows, so the stock product costs nothing

    def _after_head(self, head: nn.Module, args: tuple[Tensor], output: Tensor) -> Tensor | None:
        if self._function is None or self._held is None:
            return None
        self._held = self._function(self._held, HeadWeights(self._head.weight, self._head.bias))
        return self._held

    def _after_model(self, model: nn.Module, args: tuple[object, ...], output: CausalLMOutputWithPast) -> None:
        if self._function is None:
            return
        if self._held is None:
            raise UnsupportedHeadError(f"this model never calls its head. {self._advice}")
        output.logits = self._held  # undoes the model's scale or soft cap, which took our result for logits
