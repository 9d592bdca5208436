"""Writing a file so that no reader, and no kill, ever meets half of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def written_whole(destination: Path) -> Iterator[Path]:
    """Yield a path to write a file or a folder to, which takes the place of `destination` if the block succeeds.

    A failure leaves `destination` as it was. A folder can only take the place of an empty one.
    """
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=destination.parent, prefix=".partial-") as scratch:
        partial = Path(scratch, destination.name)
        yield partial
        partial.replace(destination)
