"""`gift-verl export`: a verl checkpoint as a plain Hugging Face model, which is kept only if it is the actor."""

import gc
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import torch
from peft import LoraModel, PeftModel
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel
from transformers.utils.logging import disable_progress_bar
from verl.utils.model import get_hf_auto_model_class

from gift_verl.files import written_whole
from gift_verl.run.checkpoints import find_checkpoint
from gift_verl.run.rebuild import Rebuilt, from_checkpoint, nested_configs

MERGE_TOLERANCE = 1e-4  # relative, on float32 logits


def export(
    checkpoint: Path,
    out: Path,
    trust_remote_code: bool = False,
    dtype: str = "bfloat16",
    run_config: Path | None = None,
) -> None:
    """Write the actor of `checkpoint` to the new or empty folder `out`, with its adapter merged in.

    `checkpoint` is a `global_step_N` folder, or a run's folder for its latest. `trust_remote_code` lets the model's own
    code run. `dtype` names the precision of the weights. `run_config` is the YAML config of the run, for a checkpoint
    that does not describe itself and has no `config.yaml` beside it. A refusal is a ValueError, and writes nothing.
    """
    actor, out = find_checkpoint(checkpoint), out.expanduser()
    if actor is None:
        raise ValueError(f"{checkpoint} holds no checkpoint. Give a run's folder, or one of its global_step_N folders.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f"{out} exists and is not an empty folder. Choose another --out.")
    disable_progress_bar()
    precision = getattr(torch, dtype)
    with _filled_whole(out) as folder:
        write_model(
            from_checkpoint(actor, precision, trust_remote_code, run_config), folder, precision, trust_remote_code
        )
    print(f"Exported {actor.parent} to {out}")


def write_model(actor: Rebuilt, folder: Path, dtype: torch.dtype, trust_remote_code: bool) -> None:
    """Save `actor` in `folder` with weights of `dtype`, and raise ValueError unless transformers reads them back.

    This uses `actor` up. `trust_remote_code` lets the model's own code run.
    """
    was_tied = getattr(actor.model.config, "tie_word_embeddings", False)  # merging may change this
    model = _merged(actor.model) if isinstance(actor.model, PeftModel) else actor.model
    if was_tied:
        _tie_if_equal(model)
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    for config in nested_configs(model.config):
        config.dtype = dtype
    model.generation_config = GenerationConfig()  # a stand-in, since save_pretrained refuses some that load well
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    for name, contents in actor.files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(contents)

    expected, auto_class = _checksums(model, dtype), get_hf_auto_model_class(model.config)
    del model, actor.model  # so that only one copy is in memory
    gc.collect()
    found = _checksums(auto_class.from_pretrained(folder, trust_remote_code=trust_remote_code), dtype)
    if wrong := sorted({name for name, _ in expected.items() ^ found.items()}):
        raise ValueError(f"transformers loads {len(wrong)} weights differently than it saved them, such as {wrong[0]}.")


def _merged(model: PeftModel) -> PreTrainedModel:
    """The base model with the adapter folded into its weights, if that leaves the logits as they were."""
    # A head that is tied to the embeddings must not take on their adapter.
    base: PreTrainedModel = model.get_base_model()
    head = base.get_output_embeddings()
    head = getattr(head, "base_layer", head)
    if isinstance(head, nn.Linear):
        head.weight = nn.Parameter(head.weight.detach().clone(), requires_grad=False)
    before = _probe(model)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*tie_word_embeddings")  # _tie_if_equal settles that
            merged = cast(LoraModel, model.base_model).merge_and_unload(safe_merge=True)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"This adapter cannot be merged into a plain model: {error}") from None
    # The median row, since rounding can send the odd token to another expert.
    change = ((_probe(merged) - before).norm(dim=1) / before.norm(dim=1)).median()
    if not change < MERGE_TOLERANCE:
        raise ValueError(f"This adapter cannot be merged into a plain model: that changes the logits by {change:.2%}.")
    return merged


@torch.no_grad()
def _probe(model: PreTrainedModel | PeftModel) -> Tensor:
    """The logits for a few rows of tokens, each row flattened."""
    tokens = torch.randint(256, (5, 6), generator=torch.Generator().manual_seed(0))
    try:
        return model(input_ids=tokens, use_cache=False).logits.flatten(1)
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            "The merged adapter is checked on the CPU, where this model does not run. If it chose GPU kernels, run "
            f"gift-verl export with CUDA_VISIBLE_DEVICES set to nothing. The cause: {error}"
        ) from None


def _tie_if_equal(model: PreTrainedModel) -> None:
    """An adapter on the head or on the embeddings parts the two, and the config must then say so."""
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    if tied := torch.equal(embeddings.weight, head.weight):
        head.weight = embeddings.weight
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = tied


def _checksums(model: PreTrainedModel, dtype: torch.dtype) -> dict[str, int]:
    weights = ((name, weight.to(dtype).flatten()) for name, weight in model.state_dict().items())
    return {name: zlib.crc32(weight.view(torch.uint8).numpy().data) for name, weight in weights}


@contextmanager
def _filled_whole(out: Path) -> Iterator[Path]:
    """`written_whole`, except that a folder which exists stays in its place: it may be mounted, or be in use."""
    target = out / "model" if out.exists() else out
    with written_whole(target) as folder:
        yield folder
    if target != out:
        for file in sorted(target.iterdir(), key=lambda file: file.name == "config.json"):  # without it nothing loads
            file.replace(out / file.name)
        target.rmdir()
