"""Our engines give the model token ids alone, also where it has a vision tower. So rows must be text."""

from tensordict import TensorDict
from torch import Tensor

from gift_verl.plugin.batch import most_of_any_rank, rows_of
from gift_verl.plugin.data_files import DataSettings, Rows
from gift_verl.private import AgentLoopWorkerInternals

MEDIA_KEYS = ("image_key", "video_key", "audio_key")  # of verl's `data` node


def require_text_rows(rows: Rows, data: DataSettings) -> None:
    for setting in MEDIA_KEYS:
        if any(rows.values(data[setting])):
            raise ValueError(
                f"The training rows hold {setting.removesuffix('_key')} inputs (data.{setting}={data[setting]}), and "
                "GIFT takes text only. Point data.train_files at text prompts."
            )


def require_text_batch(batch: TensorDict) -> None:
    """For media that the driver cannot see, such as an image in a message or from a tool. A collective call."""
    inputs = [row.get("multi_modal_inputs") or {} for row in rows_of(batch, {"multi_modal_inputs"})]
    names = {name for one in inputs if isinstance(one, dict) for name in one}
    if most_of_any_rank(int(any("pixel_values" in name or "features" in name for name in names))):
        raise ValueError(
            "A row of this step holds an image, a video or a sound, and GIFT takes text only. Leave such rows out of "
            "data.train_files, and let tools return text."
        )


class TextPositions(AgentLoopWorkerInternals):
    """A mixin for verl's agent loop worker.

    For Qwen's vision models verl makes four positions a token, [1, 4, tokens], which on text are all the same. Its
    update then fails whenever all the rows of a rank have one length.
    """

    def position_ids(self, *row: object, **named: object) -> Tensor:
        positions = super().position_ids(*row, **named)
        return positions[:, 0] if positions.dim() == 3 else positions
