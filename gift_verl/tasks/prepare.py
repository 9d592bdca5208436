"""`gift-verl prepare`: any data set -> a parquet file in verl's layout, with a solution for the teacher."""

import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gift_verl.rows import as_text
from gift_verl.tasks.columns import Columns, Row, choose_columns, flattened
from gift_verl.tasks.options import Options
from gift_verl.tasks.roles import stated_roles
from gift_verl.tasks.sources import read_rows

MATHS_INSTRUCTION = "Reason step by step, then give your final answer in \\boxed{}."
LOGIC_INSTRUCTION = (
    "Reason step by step, then give everyone's role in one box, as in \\boxed{NAME is a knight, NAME is a knave}."
)
SCHEMA = pa.schema(
    {
        "data_source": pa.string(),
        "prompt": pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
        "reward_model": pa.struct({"style": pa.string(), "ground_truth": pa.string()}),
        "extra_info": pa.struct({"index": pa.int64(), "problem": pa.string(), "solution": pa.string()}),
    },
    metadata={"gift_verl.format_version": "1"},
)
SAMPLE_ROWS = ROWS_PER_GROUP = 500


@dataclass
class Converter:
    columns: Columns
    options: Options
    source_name: str
    counts: Counter[str] = field(default_factory=Counter)
    incomplete: list[int] = field(default_factory=list)

    def __call__(self, rows: Iterable[Row]) -> Iterator[dict[str, Any]]:
        for index, row in enumerate(rows):
            self.counts["read"] += 1
            conversation, answer = self.columns.conversation(row), self.columns.answer_of(row)
            if not conversation and not any(map(as_text, row.values())):
                self.counts["blank"] += 1
            elif not self._in_band(row, index):
                self.counts["outside the difficulty band"] += 1
            elif not (conversation and answer):
                self.counts["skipped for lack of a question or an answer"] += 1
                self.incomplete.append(index + 1)
            else:
                yield self._converted(index, row, conversation, answer)

    def _in_band(self, row: Row, index: int) -> bool:
        if self.options.difficulty is None:
            return True
        low, high = self.options.difficulty
        try:
            return low <= float(row["difficulty"]) <= high
        except (KeyError, TypeError, ValueError):
            raise ValueError(
                f"--difficulty needs a number in the column 'difficulty'; row {index + 1} has none."
            ) from None

    def _converted(self, index: int, row: Row, conversation: list[dict[str, str]], answer: str) -> dict[str, Any]:
        problem, solution = conversation[-1]["content"], self.columns.solution_of(row)
        instruction = self.options.instruction
        if instruction is None and not any("\\boxed{}" in turn["content"] for turn in conversation):
            instruction = LOGIC_INSTRUCTION if stated_roles(answer) else MATHS_INSTRUCTION
        if instruction:
            conversation[-1]["content"] += f"\n\n{instruction}"
        self.counts.update({"written": 1, "of them without a solution": not solution})
        return {
            "data_source": self.options.name or as_text(row.get("data_source")) or self.source_name,
            "prompt": conversation,
            "reward_model": {"style": "rule", "ground_truth": answer},
            "extra_info": {"index": index, "problem": problem, "solution": solution},
        }


def prepare(source: str, out: Path, options: Options) -> None:
    if out.suffix != ".parquet":
        raise ValueError(f"--out must end in .parquet, which is how verl tells the format; got {out}.")
    if out.resolve() == Path(source).expanduser().resolve():
        raise ValueError("--out is the source itself, whose other columns would be lost. Choose another file.")
    rows = map(flattened, read_rows(source, options.subset, options.split))
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        raise ValueError(f"{source} holds no rows.")
    columns = choose_columns(
        sample, options.question[0] if options.question else None, options.answer, options.solution
    )
    print(f"Columns used. {columns}")
    convert = Converter(columns, options, Path(source).stem if Path(source).is_file() else source)

    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f".{out.name}.{os.getpid()}.partial")
    try:
        first = _write(convert(chain(sample, rows)), partial)
        counts = ", ".join(f"{count} {what}" for what, count in convert.counts.items())
        numbers = textwrap.shorten(", ".join(map(str, convert.incomplete[:50])), 100)
        if convert.incomplete and not options.skip_incomplete:
            raise ValueError(
                f"{len(convert.incomplete)} rows have no question or no answer (data rows {numbers}). Mend them, name "
                "other columns with --question and --answer, or pass --skip-incomplete."
            )
        if first is None:
            raise ValueError(f"No row is left to write: {counts}.")
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
    shown = {"prompt": first["prompt"][-1]["content"], "answer": first["reward_model"]["ground_truth"]}
    for label, text in (shown | {"solution": first["extra_info"]["solution"]}).items():
        print(f"First {label}: {text if len(text) <= 500 else f'{text[:300]} [...] {text[-200:]}'}")
    print(f"Rows: {counts}.\nWrote {out}")


def _write(rows: Iterator[dict[str, Any]], file: Path) -> dict[str, Any] | None:
    """Returns the first row."""
    first = None
    with pq.ParquetWriter(file, SCHEMA) as writer:
        while group := list(islice(rows, ROWS_PER_GROUP)):
            first = first or group[0]
            writer.write_table(pa.Table.from_pylist(group, SCHEMA))
    return first
