"""The stored form of scored responses, which training writes and the token view reads."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, cast

from torch import Tensor

from gift_verl.files import written_whole
from gift_verl.method.compact import Compact
from gift_verl.method.distillation import Distillation
from gift_verl.model.step import TaughtRows
from gift_verl.run_folder import read_versioned

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

FORMAT_VERSION = 1
LIKELIEST = 3


class _Graded(TypedDict, total=False):
    """What is known of a response only where `inspect` has sampled and graded it."""

    group: int
    reward: float
    accuracy: float


class RecordedResponse(_Graded):
    """One response. Each list has an entry for each of its tokens."""

    advantage: float
    student_prompt: str
    teacher_prompt: str  # empty if there was nothing to show
    pool_size: int  # the valid tokens that share its quota
    ids: list[int]
    valid: list[bool]
    rank: list[int]  # within the pool, from 0; -1 if it can never be taught
    kl: list[float]
    a: list[float]
    b: list[float]
    score: list[float]
    student_ids: list[list[int]]  # the likeliest tokens
    student_probs: list[list[float]]
    teacher_ids: list[list[int]]
    teacher_probs: list[list[float]]


class TokenRecord(TypedDict):
    format_version: int
    title: str
    variant: str
    coverage: list[int]  # numerator and denominator
    texts: dict[str, str]  # by token id
    responses: list[RecordedResponse]


@dataclass(frozen=True)
class ScoredRows:
    """One sub-batch, as the selection saw it."""

    rows: TaughtRows
    student_top: Compact  # over the student's own likeliest tokens
    teacher: Compact
    taught: Distillation

    def responses(
        self, tokenizer: "PreTrainedTokenizerBase", notes: Sequence[Mapping[str, float]], limit: int | None = None
    ) -> list[RecordedResponse]:
        """The first `limit` rows that have a valid token, decoded by `tokenizer`, each with its entry of `notes`."""
        return list(islice(self._responses(tokenizer, notes), limit))

    def _responses(
        self, tokenizer: "PreTrainedTokenizerBase", notes: Sequence[Mapping[str, float]]
    ) -> Iterator[RecordedResponse]:
        taught, geometry = self.taught, self.taught.geometry
        columns = {"ids": self.teacher.actions, "valid": taught.valid, "rank": taught.rank, "kl": taught.kl}
        columns |= {"a": geometry.parallel, "b": geometry.orthogonal, "score": taught.score.where(taught.rank >= 0, 0)}
        for side, compact in (("student", self.student_top), ("teacher", self.teacher)):
            # The teacher's explicit tokens may be in the student's order.
            log_probs, places = compact.log_probs[:, : compact.top_k].topk(min(LIKELIEST, compact.top_k))
            columns |= {f"{side}_ids": compact.ids.gather(1, places), f"{side}_probs": log_probs.exp()}
        by_row = {name: self.rows.student.by_row(column) for name, column in columns.items()}
        for row, note in enumerate(notes):
            if by_row["valid"][row].any():
                response = {
                    **note,
                    "student_prompt": tokenizer.decode(self.rows.student.prompts[row]),
                    "teacher_prompt": tokenizer.decode(self.rows.teacher.prompts[row]) if self.rows.shown[row] else "",
                    "pool_size": int((by_row["valid"][row] if len(taught.pools) > 1 else taught.valid).sum()),
                    **{name: _listed(rows[row]) for name, rows in by_row.items()},
                }
                yield cast(RecordedResponse, response)


def _listed(values: Tensor) -> object:
    def rounded(value: object) -> object:
        return list(map(rounded, value)) if isinstance(value, list) else float(f"{value:.4g}")

    return rounded(values.nan_to_num(0, 0, 0).tolist()) if values.is_floating_point() else values.tolist()


def token_record(
    responses: list[RecordedResponse],
    tokenizer: "PreTrainedTokenizerBase",
    *,
    title: str,
    variant: str,
    coverage: Fraction,
) -> TokenRecord:
    """All that the token view needs.

    Args:
        responses: From `ScoredRows.responses`.
        tokenizer: Gives the text of each token that they name.
        title: Heads the page.
        variant: The algorithm's name.
        coverage: Where the page's slider starts.
    """
    ids = {
        token for one in responses for row in (one["ids"], *one["student_ids"], *one["teacher_ids"]) for token in row
    }
    # After another token, since some tokenizers drop a leading space at the start of a text.
    anchor = tokenizer.encode("a", add_special_tokens=False)
    texts = {str(token): tokenizer.decode([*anchor, token])[len(tokenizer.decode(anchor)) :] for token in sorted(ids)}
    return TokenRecord(
        format_version=FORMAT_VERSION,
        title=title,
        variant=variant,
        coverage=[coverage.numerator, coverage.denominator],
        texts=texts,
        responses=responses,
    )


def write_record(file: Path, record: TokenRecord) -> None:
    """Write `record` to `file`, whole or not at all."""
    with written_whole(file) as partial:
        partial.write_text(json.dumps(record, separators=(",", ":")))


def read_record(path: Path) -> TokenRecord:
    """The record in the file `path`, or the latest one if `path` is a run's folder."""
    if path.is_dir():
        files = [*path.glob("step_*.json"), *path.glob("tokens/step_*.json")]
        steps = {int(step): file for file in files if (step := file.stem.removeprefix("step_")).isdecimal()}
        if not steps:
            raise ValueError(f"{path} holds no token records. Train with gift.record.every=10, for example.")
        path = steps[max(steps)]
    record = read_versioned(path, FORMAT_VERSION) if path.suffix == ".json" else {}
    if not record.keys() >= TokenRecord.__required_keys__:
        raise ValueError(f"{path} is not a token record. Give --records a run's folder, or a file of its tokens/.")
    return cast(TokenRecord, record)
