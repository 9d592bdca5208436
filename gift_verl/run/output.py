"""Passes all that a command prints, and all that verl writes to its log, through a censor."""

import os
import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TextIO, cast

from rich.console import Console

from gift_verl.public_settings import Censor

TRAINER_LINE = re.compile(r"\(TaskRunnerV1 pid=[^)]*\)(?:\x1b\[0m)? (.*)")


class _CensoredStream:
    def __init__(self, stream: TextIO, censor: Censor) -> None:
        self._stream, self._censor = stream, censor

    def write(self, text: str) -> int:
        self._stream.write(self._censor(text))
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def _censored(stream: TextIO, censor: Censor) -> TextIO:
    return cast(TextIO, _CensoredStream(stream, censor))


@contextmanager
def censored_printing(censor: Censor) -> Iterator[None]:
    """Apply `censor` to what Python prints in this block, and to the message that the block exits with."""
    with redirect_stdout(_censored(sys.stdout, censor)), redirect_stderr(_censored(sys.stderr, censor)):
        try:
            yield
        except SystemExit as stop:
            raise SystemExit(censor(stop.code) if isinstance(stop.code, str) else stop.code) from None


@contextmanager
def output_to(file: Path, censor: Censor) -> Iterator[Console]:
    """Send this process's output, and its children's, through `censor` to `file`. The console reaches the user."""
    read_end, write_end = os.pipe()
    copier = threading.Thread(target=_copy, args=(read_end, file.open("a", buffering=1), censor), daemon=True)
    copier.start()
    with open(os.dup(1), "w", errors="backslashreplace") as stdout, open(os.dup(2), "w") as stderr:
        _point_output_at(write_end, write_end)
        os.close(write_end)
        try:
            yield Console(file=_censored(stdout, censor), highlight=False, markup=False, soft_wrap=True)
        except Exception:
            traceback.print_exc()
            raise
        finally:
            _point_output_at(stdout.fileno(), stderr.fileno())
            copier.join(timeout=5)  # a process that outlives the run may still hold the pipe


def _copy(pipe: int, log: TextIO, censor: Censor) -> None:
    with open(pipe, errors="backslashreplace") as lines, log:
        for line in without_config_dumps(lines):
            try:
                log.write(censor(line))
            except OSError:  # the disk is full. The pipe must still be read, or every process would wait on it.
                continue


def without_config_dumps(lines: Iterable[str]) -> Iterator[str]:
    """`lines` of verl's output, without its prints of the resolved config, which wrap values past recognition."""
    in_dump = False
    for line in lines:
        printed = match[1] if (match := TRAINER_LINE.search(line)) else ""
        if printed.startswith("{'") and printed.endswith(","):
            in_dump = True
            yield "The settings are in config.yaml.\n"
        elif in_dump and printed.startswith(" "):
            in_dump = not printed.endswith("}")
        elif not line.startswith("ray init kwargs: "):
            yield line


def _point_output_at(stdout: int, stderr: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
