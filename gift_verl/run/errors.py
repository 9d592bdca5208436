"""Bad input ends a command with its cause, not with a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import InstantiationException
from omegaconf.errors import OmegaConfBaseException


@contextmanager
def refusals_as_messages() -> Iterator[None]:
    try:
        yield
    except (ValueError, AssertionError, OSError, InstantiationException, OmegaConfBaseException) as error:
        cause = error.__cause__ if isinstance(error, InstantiationException) and error.__cause__ else error
        raise SystemExit(f"Error: {cause}") from None
