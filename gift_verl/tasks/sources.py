"""Where `prepare` reads rows from: the paper's data sets, the hub, or local files."""

import glob
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fsspec.utils import infer_compression

from gift_verl.rows import Row
from gift_verl.tasks.names import flattened
from gift_verl.tasks.parquet import parquet_rows
from gift_verl.tasks.text_files import NamesQuestion, Table, json_rows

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
FORMATS = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
# Words in a file's path that keep it out of a folder's train split.
_HELD_OUT = {
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
}


@dataclass(frozen=True)
class Source:
    """One file, or one split of a hub data set. Its rows can be read more than once."""

    read: Callable[[], Iterable[Row]]
    delimiter: str | None = None  # of a CSV or TSV file

    def __iter__(self) -> Iterator[Row]:
        return map(flattened, self.read())


def local_files(source: str, subset: str | None, split: str | None) -> list[Path]:
    """List the files that `source` names: itself, a glob's matches, or a folder's `subset` and `split`.

    The list is empty for a hub data set.
    """
    path = Path(source).expanduser()
    if source in PAPER_FILES or source in ALIASES:
        return []
    if path.is_dir():
        return _folder_files(path / (subset or ""), split)
    if not (path.exists() or glob.has_magic(source) or _format(path) in FORMATS):
        return []
    if subset or split:
        raise ValueError(f"--subset and --split choose from a hub data set or a folder, and {source} is neither.")
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
    if not (files := [match for match in matches if match.is_file()]):
        raise FileNotFoundError(f"There is no file {path}.")
    return files


def _folder_files(folder: Path, split: str | None) -> list[Path]:
    found = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    visible = [file for file in found if not any(part.startswith(".") for part in file.parts)]
    splits = {file: _split_of(file, split) for file in visible if _format(file) in FORMATS}
    if not splits:
        raise FileNotFoundError(f"{folder} holds no file whose name ends in one of: {', '.join(FORMATS)}.")
    split = _chosen_split(str(folder), _HELD_OUT.get(split or "", split), sorted(set(splits.values())))
    for file in visible:
        if splits.get(file) != split:
            print(f"Not read: {file} ({f'--split {splits[file]}' if file in splits else 'of no known format'})")
    return [folder / file for file in splits if splits[file] == split]


def _split_of(file: Path, asked: str | None) -> str:
    path = str(file).casefold()
    if asked and asked not in (*_HELD_OUT, "train") and asked.casefold() in path:
        return asked
    return next((_HELD_OUT[word] for word in re.findall("[a-z]+", path) if word in _HELD_OUT), "train")


def _chosen_split(source: str, asked: str | None, splits: list[str]) -> str:
    split = asked or (splits[0] if len(splits) == 1 else "train")
    if split not in splits:
        raise ValueError(f"{source} has no split {split!r}. Pass --split with one of: {', '.join(splits)}.")
    print(f"Split: {split}")
    return split


def _format(path: Path) -> str:
    return Path(path.stem if infer_compression(path.name) else path).suffix.lower()


def file_source(path: Path, names_question: NamesQuestion) -> Source:
    """Open the file at `path`. `names_question` finds the header of a table, and the rows of a JSON document."""
    suffix = _format(path)
    if suffix not in FORMATS:
        raise ValueError(f"Cannot tell the format of {path}. Its name must end in one of: {', '.join(FORMATS)}.")
    if suffix == ".parquet":
        return Source(partial(parquet_rows, path))
    if suffix in (".csv", ".tsv"):
        table = Table(path, names_question)
        return Source(table.__iter__, table.delimiter)
    return Source(partial(json_rows, path, names_question))


def hub_source(source: str, subset: str | None, split: str | None) -> Source:
    """Download the `subset` and `split` of the hub data set `source`, or one of the paper's."""
    import datasets  # only here, since it takes seconds

    if source in PAPER_FILES:
        rows = datasets.load_dataset(PAPER_REPOSITORY, data_files=f"{source}/{PAPER_FILES[source]}", split="train")
    else:
        splits = datasets.load_dataset(ALIASES.get(source, source), subset)
        rows = splits[_chosen_split(source, split, list(splits))]
    return Source(lambda: (row for batch in rows.with_format("arrow").iter(256) for row in batch.to_pylist()))
