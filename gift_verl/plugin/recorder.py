"""Keeps a few scored responses every n steps, for the token view."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from torch import Tensor

from gift_verl.plugin.settings import GiftSettings
from gift_verl.report.token_records import ScoredRows, token_record, write_record


class Recorder:
    def __init__(self, settings: GiftSettings, directory: Path, tokenizer: Any) -> None:
        self.settings, self.directory, self.tokenizer = settings, directory, tokenizer
        self._last_step = 0

    def takes(self, step: int) -> bool:
        """True for the first sub-batch of a recorded step, on every rank alike."""
        first, self._last_step = step != self._last_step, step
        return first and self.settings.record.every > 0 and step % self.settings.record.every == 0

    def write(self, step: int, coverage: Fraction, rows: ScoredRows, advantages: Sequence[Tensor]) -> None:
        notes = [{"advantage": row[0].item()} for row in advantages]
        responses = rows.responses(self.tokenizer, notes, limit=self.settings.record.responses)
        record = token_record(
            responses, self.tokenizer, title=f"Step {step}", variant=self.settings.variant, coverage=coverage
        )
        write_record(self.directory / "tokens" / f"step_{step}.json", record)
