"""Takes the place of a causal language model's output layer, without changing the model's code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gift_verl.method.reduction import Reduction

HeadFunction = Callable[[Tensor, Tensor], Tensor]  # hidden states [positions, size], head weight -> anything


class UnsupportedHeadError(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"GIFT computes logits from the hidden states and the head's weight, but {reason}")


class HeadTap:
    """Attach before FSDP wraps the model: the hooks then see the whole weight, and FSDP sees their result."""

    def __init__(self, model: Any) -> None:
        self._head = model.get_output_embeddings()
        if type(self._head) is not nn.Linear:
            raise UnsupportedHeadError(
                f"this head is a {type(self._head).__module__}.{type(self._head).__name__}. If LoRA wraps it, "
                "leave lm_head out of actor_rollout_ref.model.target_modules."
            )
        if self._head.bias is not None:
            raise UnsupportedHeadError("this head has a bias. Choose another actor_rollout_ref.model.path.")
        self.softcap: float | None = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
        self._function: HeadFunction | None = None
        self._held: Tensor | None = None
        self._head.register_forward_pre_hook(self._before_head)
        self._head.register_forward_hook(self._after_head)
        model.register_forward_hook(self._after_model)

    def run(self, forward: Callable[[], Any], function: HeadFunction) -> Tensor:
        """Call `forward`, with `function` in place of the head."""
        self._function = function
        try:
            return forward().logits
        finally:
            self._function = self._held = None

    @torch.no_grad()
    def verify(self, forward: Callable[[], Any]) -> None:
        """Refuse a model whose own logits differ from ours, whatever it does to them after its head."""
        hidden = self.run(forward, lambda hidden, weight: hidden * (30 / (hidden @ weight.T).abs().max()))
        # Large logits, or a cap would pass for the identity. And the same input twice, since a body may not repeat.
        with self._head.register_forward_pre_hook(lambda _, args: (hidden.view_as(args[0]).to(args[0]),), prepend=True):
            own = forward().logits.flatten(0, -2).float()
            capped = Reduction(softcap=self.softcap).capped
            ours = self.run(forward, lambda hidden, weight: capped((hidden @ weight.T).float()))
        if ours.shape != own.shape or not torch.allclose(ours, own, rtol=0.02, atol=0.02):
            raise UnsupportedHeadError(
                "this model's own logits differ: it scales, masks or otherwise changes them after its head. "
                "Choose another actor_rollout_ref.model.path."
            )

    def _before_head(self, head: nn.Module, args: tuple[Tensor]) -> tuple[Tensor] | None:
        if self._function is None:
            return None
        self._held = args[0].flatten(0, -2)
        return (args[0][..., :0, :],)  # no rows, so the stock product costs nothing

    def _after_head(self, head: nn.Module, args: tuple[Tensor], output: Tensor) -> Tensor | None:
        if self._function is None or self._held is None:
            return None
        self._held = self._function(self._held, self._head.weight)
        return self._held

    def _after_model(self, model: nn.Module, args: tuple, output: Any) -> None:
        if self._function is None:
            return
        if self._held is None:
            raise UnsupportedHeadError("this model never calls its head. Choose another actor_rollout_ref.model.path.")
        output.logits = self._held  # undoes the model's soft cap, which took our result for logits
