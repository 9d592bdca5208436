"""The stored form of scored responses, which training writes and the token view reads."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

from torch import Tensor

from gift_verl.method.compact import Compact
from gift_verl.method.distillation import Distillation
from gift_verl.model.step import TaughtRows

FORMAT_VERSION = 1
LIKELIEST = 3


@dataclass(frozen=True)
class ScoredRows:
    """One sub-batch, as the selection saw it."""

    rows: TaughtRows
    student_top: Compact  # over the student's own likeliest tokens
    teacher: Compact
    taught: Distillation

    def responses(self, tokenizer: Any, notes: Sequence[dict], limit: int | None = None) -> list[dict[str, Any]]:
        """The first `limit` that have a valid token, each with its entry of `notes`."""
        return list(islice(self._responses(tokenizer, notes), limit))

    def _responses(self, tokenizer: Any, notes: Sequence[dict]) -> Iterator[dict[str, Any]]:
        taught, geometry = self.taught, self.taught.geometry
        columns = {"ids": self.teacher.actions, "valid": taught.valid, "rank": taught.rank, "kl": taught.kl}
        columns |= {"a": geometry.parallel, "b": geometry.orthogonal, "score": taught.score.where(taught.rank >= 0, 0)}
        for side, compact in (("student", self.student_top), ("teacher", self.teacher)):
            count = min(LIKELIEST, compact.top_k)
            columns |= {f"{side}_ids": compact.ids[:, :count], f"{side}_probs": compact.log_probs[:, :count].exp()}
        by_row = {name: self.rows.student.by_row(column) for name, column in columns.items()}
        for row, note in enumerate(notes):
            if by_row["valid"][row].any():
                yield {
                    **note,
                    "student_prompt": tokenizer.decode(self.rows.student.prompts[row]),
                    "teacher_prompt": tokenizer.decode(self.rows.teacher.prompts[row]) if self.rows.shown[row] else "",
                    "pool_size": int((by_row["valid"][row] if len(taught.pools) > 1 else taught.valid).sum()),
                    **{name: _listed(rows[row]) for name, rows in by_row.items()},
                }


def _listed(values: Tensor) -> Any:
    def rounded(value: Any) -> Any:
        return list(map(rounded, value)) if isinstance(value, list) else float(f"{value:.4g}")

    return rounded(values.nan_to_num(0, 0, 0).tolist()) if values.is_floating_point() else values.tolist()


def token_record(
    responses: list[dict[str, Any]], tokenizer: Any, *, title: str, variant: str, coverage: Fraction, **extra: Any
) -> dict[str, Any]:
    ids = {
        token for one in responses for row in (one["ids"], *one["student_ids"], *one["teacher_ids"]) for token in row
    }
    # After another token, since some tokenizers drop a leading space at the start of a text.
    anchor = tokenizer.encode("a", add_special_tokens=False)
    texts = {str(token): tokenizer.decode([*anchor, token])[len(tokenizer.decode(anchor)) :] for token in sorted(ids)}
    header = {"format_version": FORMAT_VERSION, "title": title, "variant": variant}
    return header | {
        "coverage": [coverage.numerator, coverage.denominator],
        **extra,
        "texts": texts,
        "responses": responses,
    }


def write_record(file: Path, record: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(".partial")
    partial.write_text(json.dumps(record, separators=(",", ":")))
    partial.replace(file)


def read_record(path: Path) -> dict[str, Any]:
    """A record file, or the latest one of a run's folder."""
    if path.is_dir():
        files = [*path.glob("step_*.json"), *path.glob("tokens/step_*.json")]
        if not files:
            raise ValueError(f"{path} holds no token records. Train with gift.record.every=10, for example.")
        path = max(files, key=lambda file: int(file.stem.removeprefix("step_")))
    record = json.loads(path.read_bytes())
    if "responses" not in record:
        raise ValueError(f"{path} is not a token record.")
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} has format {record['format_version']}. Upgrade gift_verl to read it.")
    return record
