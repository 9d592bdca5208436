"""What it takes to rebuild the actor from a checkpoint, beyond what verl saves."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor
from transformers import GenerationConfig
from transformers.utils import cached_file
from verl.utils.device import get_device_id

from gift_verl.run_folder import read_versioned

if TYPE_CHECKING:
    from verl.workers.engine import FSDPEngine

RECORD = "gift_rebuild.json"
FORMAT_VERSION = 1
GENERATION_CONFIG = "generation_config.json"
# verl saves these only for the processors that it knows, but a server needs them to load any model with a vision tower.
PROCESSOR_CONFIGS = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")


@dataclass(frozen=True)
class RebuildRecord:
    """`base_model` and `base_checksum` are set only where the checkpoint holds the adapter alone."""

    config_files: dict[str, str]  # the text of the base model's generation and processor configs, by file name
    adapter: dict[str, object] | None = None  # PEFT's whole config
    base_model: str | None = None
    base_checksum: int | None = None

    @classmethod
    def read(cls, directory: Path) -> "RebuildRecord | None":
        """The record in the actor's folder `directory`, or None if the checkpoint was saved without one."""
        file = directory / RECORD
        if not file.exists():
            return None
        fields = read_versioned(file, FORMAT_VERSION)
        del fields["format_version"]
        return cls(**fields)


def write_rebuild_record(directory: Path, engine: "FSDPEngine") -> None:
    """Describe the model of `engine` in the actor's folder `directory`. Every rank calls this, with weights sharded."""
    model, adapter, base_model, base_checksum = engine.model_config, None, None, None
    if model.lora_rank > 0:
        adapter = engine.module.peft_config["default"].to_dict() | {"base_model_name_or_path": None}
        if engine.checkpoint_manager.should_save_lora_only:
            base_model = str(Path(model.path).resolve()) if Path(model.path).exists() else model.path
            total = torch.tensor(frozen_checksum(engine.module.parameters()), device=get_device_id())
            dist.all_reduce(total, group=engine.device_mesh.get_group("fsdp"))
            base_checksum = int(total)
    if engine.rank == 0:
        files = config_files(model.local_tokenizer_path, model.generation_config)
        fields = {"format_version": FORMAT_VERSION, **asdict(RebuildRecord(files, adapter, base_model, base_checksum))}
        text = json.dumps(fields, indent=2, default=sorted)  # PEFT keeps its targets in sets
        (directory / RECORD).write_text(text + "\n", encoding="utf-8")


def config_files(model: str, generation_config: GenerationConfig | None) -> dict[str, str]:
    """The text of `generation_config`, and of the processor configs of the folder or downloaded hub model `model`."""
    # save_pretrained would refuse settings that load well, such as a temperature without do_sample.
    files = {GENERATION_CONFIG: generation_config.to_json_string()} if generation_config else {}
    for name in PROCESSOR_CONFIGS:
        with suppress(OSError):  # a text model has none
            if file := cached_file(model, name, local_files_only=True):
                files[name] = Path(file).read_text(encoding="utf-8")
    return files


def frozen_checksum(parameters: Iterable[Tensor]) -> int:
    """The sum of the bfloat16 bit patterns of the frozen `parameters`, which no sharding or device changes."""
    frozen = (parameter.detach() for parameter in parameters if not parameter.requires_grad)
    shards = (weight.to_local() if isinstance(weight, DTensor) else weight for weight in frozen)
    pieces = (piece for shard in shards for piece in shard.flatten().split(2**24))  # the sum copies each to int64
    return sum(int(piece.bfloat16().view(torch.int16).sum()) for piece in pieces)
