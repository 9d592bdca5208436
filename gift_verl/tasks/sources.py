"""Where `prepare` reads rows from: the paper's data sets, the hub, or a local file."""

import csv
import json
import warnings
from collections.abc import Callable, Iterator
from glob import escape
from pathlib import Path
from typing import Any

import datasets
import pandas as pd

from gift_verl.tasks.parquet import parquet_rows

PAPER_REPOSITORY = "Leyiii/RLCSD"
PAPER_FILES = {
    "deepmath_filtered_level5_7": "train.parquet",
    "deepmath_filtered_level6_8": "train.parquet",
    "deepmath_filtered_level7_10": "train.parquet",
    "amc23+aime24+aime25": "val.parquet",
    "kk_4to8": "train.parquet",
    "kk_4to8_test+kk_9+kk_10+kk_11": "val.parquet",
}
ALIASES = {"deepmath": "zwhe99/DeepMath-103K"}

Row = dict[str, Any]


def read_rows(source: str, subset: str | None = None, split: str | None = None) -> Iterator[Row]:
    path = Path(source).expanduser()
    try:
        if path.is_file() or path.suffix.lower() in READERS:
            yield from _file_rows(path)
        else:
            yield from _hub_rows(source, subset, split)
    except UnicodeError as error:
        raise ValueError(f"{source} is not UTF-8 text. Save it as UTF-8. ({error})") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise ValueError(f"A row of {source} does not fit its first line, which must be the header: {error}") from None


def _hub_rows(source: str, subset: str | None, split: str | None) -> datasets.Dataset:
    if source in PAPER_FILES:
        return datasets.load_dataset(PAPER_REPOSITORY, data_files=f"{source}/{PAPER_FILES[source]}", split="train")
    splits = datasets.load_dataset(ALIASES.get(source, source), subset)
    split = split or ("train" if "train" in splits or len(splits) > 1 else next(iter(splits)))
    if split not in splits:
        raise ValueError(f"{source} has no split {split!r}. Pass --split with one of: {', '.join(splits)}.")
    print(f"Split: {split}")
    return splits[split]


def _file_rows(path: Path) -> Iterator[Row]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.suffix.lower() not in READERS:
        raise ValueError(f"Cannot tell the format of {path}. Its name must end in one of: {', '.join(READERS)}.")
    return READERS[path.suffix.lower()](path)


def _csv_rows(path: Path) -> Iterator[Row]:
    options = {"data_files": escape(str(path)), "split": "train", "streaming": True, **_csv_options(path)}
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop the cells past the header's
        yield from datasets.load_dataset("csv", **options)


def _csv_options(path: Path) -> dict[str, Any]:
    """Every cell is read as text, so that 025, 1/2 and NA stay what they are."""
    with path.open(encoding="utf-8-sig") as file:
        header = next((line for line in file if line.strip()), "")
    separator = max(",;\t|", key=lambda candidate: len(next(csv.reader([header], delimiter=candidate), [])))
    options = {
        "sep": separator,
        "encoding": "utf-8-sig",
        "index_col": False,
        "na_filter": False,
        "skipinitialspace": True,
    }
    columns = pd.read_csv(path, nrows=0, **options).columns
    return options | {"chunksize": 500, "features": datasets.Features(dict.fromkeys(columns, datasets.Value("string")))}


def _json_rows(path: Path) -> Iterator[Row]:
    """Not through `datasets`, which gives a column one type: "2024-01-02" becomes a time, and 10**17 + 1 a float."""
    with path.open(encoding="utf-8-sig") as file:
        first = next((line.strip() for line in file if line.strip()), "{}")
        file.seek(0)
        texts = enumerate(file, 1) if first.startswith("{") and first.endswith("}") else [(1, file.read())]
        for number, text in texts:
            try:
                value = json.loads(text) if text.strip() else []
            except json.JSONDecodeError as error:
                line = number + error.lineno - 1 if text.count("\n") > 1 else number
                raise ValueError(f"Line {line} of {path} is not valid JSON: {error.msg}.") from None
            for row in value if isinstance(value, list) else [value]:
                if not isinstance(row, dict):
                    raise ValueError(f"{path} must hold JSON objects, one a line or in one list, not {row!r:.60}.")
                yield row


READERS: dict[str, Callable[[Path], Iterator[Row]]] = {
    ".parquet": parquet_rows,
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_rows),
    **dict.fromkeys((".csv", ".tsv"), _csv_rows),
}
