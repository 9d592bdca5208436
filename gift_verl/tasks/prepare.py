"""`gift-verl prepare`: any data set -> a parquet file in verl's layout, with a solution for the teacher."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gift_verl.files import written_whole
from gift_verl.outputs import PARQUET, Kind, require_replaceable
from gift_verl.rows import Row, as_text
from gift_verl.tasks.columns import QUESTIONS
from gift_verl.tasks.convert import Converter, Problem
from gift_verl.tasks.kept import KeptColumns
from gift_verl.tasks.names import normal_name
from gift_verl.tasks.options import Options
from gift_verl.tasks.sources import Source, file_source, hub_source, local_files

ROWS_PER_GROUP = 500
_VERSION_KEY = b"gift_verl.format_version"
_EXTRA_INFO = {"index": pa.int64(), "problem": pa.string(), "solution": pa.string()}


def _is_prepared(file: Path) -> bool:
    try:
        return PARQUET.recognises(file) and _VERSION_KEY in (pq.read_schema(file).metadata or {})
    except pa.ArrowException:
        return False


def prepare(source: str, out: Path, options: Options) -> None:
    """Convert `source`, a data set's name, a file, a folder or a glob, as `options` say, and write it to `out`."""
    if out.suffix != ".parquet":
        raise ValueError(f"--out must end in .parquet, which is how verl tells the format; got {out}.")
    if taken := [name for name in options.keep or () if name.removeprefix("extra_info.") in _EXTRA_INFO]:
        raise ValueError(f"--keep {taken[0]}: prepare writes this field of extra_info itself. Rename the column.")
    files = local_files(source, options.subset, options.split)
    if out.exists() and any(map(out.samefile, files)):
        raise ValueError(f"--out {out} is a file of the source itself, which would be lost. Choose another file.")
    require_replaceable(out, Kind("a file that gift-verl prepare wrote", _is_prepared))

    sources = _open(source, files, options)
    with _naming(source):
        kept = KeptColumns(options.keep or (), chain.from_iterable(sources.values()))
    name = Path(source).stem if Path(source).expanduser().is_file() else source
    counts: Counter[str] = Counter()
    with (
        written_whole(out) as partial,
        # Dictionaries and statistics cost time, and gain nothing on long texts that all differ.
        pq.ParquetWriter(partial, _schema(kept), use_dictionary=False, write_statistics=False) as writer,
    ):
        rows = (
            {
                "data_source": options.name or as_text(row.get("data_source")) or name,
                "prompt": problem.prompt,
                "reward_model": {"style": "rule", "ground_truth": problem.answer},
                "extra_info": dict(kept.of(row), index=index, problem=problem.question, solution=problem.solution),
            }
            for index, row, problem in _problems(sources, options, counts)
        )
        while group := list(islice(rows, ROWS_PER_GROUP)):
            with _naming(source):
                writer.write_table(pa.Table.from_pylist(group, writer.schema))
        order = dict.fromkeys(["read", "written", "of them without a solution", *counts])
        summary = ", ".join(f"{counts[what]} {what}" for what in order)
        if not counts["written"]:
            raise ValueError(f"No row is left to write: {summary}.")
    print(f"Rows: {summary}.\nWrote {out}")


def _open(source: str, files: list[Path], options: Options) -> dict[str, Source]:
    questions = {normal_name(name).partition(".")[0] for name in options.question or QUESTIONS}
    sources = {}
    for file in files:
        with _naming(str(file)):
            sources[str(file)] = file_source(file, lambda name: normal_name(name) in questions)
    return sources or {source: hub_source(source, options.subset, options.split)}


def _schema(kept: KeptColumns) -> pa.Schema:
    fields = {
        "data_source": pa.string(),
        "prompt": pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
        "reward_model": pa.struct({"style": pa.string(), "ground_truth": pa.string()}),
        "extra_info": pa.struct(_EXTRA_INFO | kept.types),
    }
    return pa.schema(fields, metadata={_VERSION_KEY: b"1"})


def _problems(sources: dict[str, Source], options: Options, counts: Counter[str]) -> Iterator[tuple[int, Row, Problem]]:
    """Yield each usable row with its place among all rows. Each file is read as it would be on its own."""
    for name, source in sources.items():
        if len(sources) > 1:
            print(f"Reading {name}")
        with _naming(name):
            convert = Converter(source, options, counts)
            number = written = unsolved = 0
            for number, row in enumerate(source, 1):
                try:
                    problem = convert(number, row)
                except ValueError as error:
                    raise ValueError(f"Data row {number}: {error}") from None
                if problem is not None:
                    if not (written or counts["written"]):
                        _show(problem)
                    written += 1
                    unsolved += not problem.solution
                    yield counts["read"] + number - 1, row, problem
            convert.refuse_incomplete()
        counts.update({"read": number, "written": written, "of them without a solution": unsolved})


def _show(problem: Problem) -> None:
    shown = {"prompt": problem.prompt[-1]["content"], "answer": problem.answer, "solution": problem.solution}
    for label, text in shown.items():
        print(f"First {label}: {text if len(text) <= 500 else f'{text[:300]} [...] {text[-200:]}'}")


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Make every refusal name the file that caused it."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"{name} is not UTF-8 text. Save it as UTF-8. ({error})") from None
    except RecursionError:
        raise ValueError(f"{name} nests lists or objects too deeply to be read.") from None
    except ValueError as error:
        raise ValueError(str(error) if name in str(error) else f"{name}: {error}") from None
