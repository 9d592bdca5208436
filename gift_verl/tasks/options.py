"""What the user can tell `prepare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Options:
    """One field for each flag of `gift-verl prepare`, whose --help describes them. None leaves it to the data."""

    subset: str | None = None
    split: str | None = None
    difficulty: Sequence[float] | None = None
    name: str | None = None
    instruction: str | None = None
    skip_incomplete: bool = False

    question: Sequence[str] | None = None
    choices: Sequence[str] | None = None
    answer: str | None = None
    solution: Sequence[str] | None = None
    keep: Sequence[str] | None = None

    choice_answer: Literal["label", "text", "from-0", "from-1"] | None = None
    answer_list: Literal["all", "any", "json"] | None = None
    boxes: Literal["last", "all"] | None = None
    decimal: Literal["point", "comma"] | None = None
