"""Keeps `--out` from replacing a file of another kind. Commands ask before they do their work."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Kind:
    """A kind of file: its `name` in a message, and a test that `recognises` one by its contents."""

    name: str
    recognises: Callable[[Path], bool]


def _starts_with(file: Path, start: bytes) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(start)).lower() == start.lower()


PAGE = Kind("an HTML page", lambda file: _starts_with(file, b"<!doctype html"))
PARQUET = Kind("a parquet file", lambda file: _starts_with(file, b"PAR1"))


def json_result(command: str, key: str) -> Kind:
    """The JSON that `gift-verl COMMAND` writes, told from other JSON by its top-level `key`."""

    def recognises(file: Path) -> bool:
        try:
            return _starts_with(file, b"{") and key in json.loads(file.read_bytes())
        except ValueError:
            return False

    return Kind(f"a result of gift-verl {command}", recognises)


def require_replaceable(out: Path, kind: Kind, option: str = "--out") -> None:
    """Raise ValueError unless `out` can be written, and is new, empty or of this `kind` already.

    `option` is what the user typed to name `out`.
    """
    if out.is_dir():
        raise ValueError(f"{out} is a folder. Give {option} the name of a file.")
    if out.exists() and not (out.is_file() and (out.stat().st_size == 0 or kind.recognises(out))):
        raise ValueError(f"{out} exists and is not {kind.name}, so it would be lost. Choose another {option}.")
    nearest = next(parent for parent in out.resolve().parents if parent.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ValueError(f"{out} cannot be written, since {nearest} is not a writable folder. Choose another {option}.")
