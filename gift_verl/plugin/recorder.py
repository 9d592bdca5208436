"""Keeps a few scored responses every n steps, for the token view."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from torch import Tensor
from transformers import PreTrainedTokenizerBase

from gift_verl.config.settings import RecordSettings
from gift_verl.report.token_records import ScoredRows, token_record, write_record


@dataclass(frozen=True)
class Recorder:
    settings: RecordSettings
    variant: str
    directory: Path
    tokenizer: PreTrainedTokenizerBase

    def is_due(self, step: int) -> bool:
        return self.settings.every > 0 and step % self.settings.every == 0

    def write(self, step: int, coverage: Fraction, scored: ScoredRows, advantages: Tensor) -> None:
        """`advantages` has one entry for each response token."""
        notes = [{"advantage": row[0].item()} for row in scored.rows.student.by_row(advantages)]
        responses = scored.responses(self.tokenizer, notes, limit=self.settings.responses)
        record = token_record(responses, self.tokenizer, title=f"Step {step}", variant=self.variant, coverage=coverage)
        write_record(self.directory / "tokens" / f"step_{step}.json", record)
