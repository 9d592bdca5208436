"""Bad input ends a command with its cause, not with a traceback."""

import json
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import yaml
from hydra.errors import InstantiationException
from omegaconf.errors import OmegaConfBaseException

REFUSALS = (ValueError, AssertionError, OSError, InstantiationException, OmegaConfBaseException, yaml.YAMLError)
FRAME = re.compile(r'File "(.+)", line (\d+), in .+\n {4}(.+)')


@contextmanager
def refusals_as_messages() -> Iterator[None]:
    try:
        yield
    except REFUSALS as error:
        raise SystemExit(f"Error: {explained(error)}") from None


def explained(error: BaseException) -> str:
    """The message of `error`, with the line that raised it where the message alone says too little."""
    # An error from a Ray worker has the worker's traceback in its message, and may have the original as its `cause`.
    frames = FRAME.findall(str(error))
    while cause := error.__cause__ if isinstance(error, InstantiationException) else getattr(error, "cause", None):
        error = cause
    message = str(error).strip()
    if FRAME.search(message):
        message = message.rpartition("\n")[2]
    nameless = isinstance(error, json.JSONDecodeError | UnicodeError | LookupError | EOFError) or (
        isinstance(error, OSError) and error.errno is not None and error.filename is None
    )
    if message and not nameless:
        return message
    message = f"{type(error).__name__}: {message}".removesuffix(": ")
    frames = frames or FRAME.findall("".join(traceback.format_tb(error.__traceback__)))
    callers = [frame for frame in frames if not re.search(r"/lib/python[\d.]+/(?!site-packages)", frame[0])]
    if not callers:
        return message
    file, line, source = callers[-1]
    return f"{message}, from line {line} of {file}: {source.strip()}"
