"""Columns by name, whatever their letter case and spacing."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from gift_verl.rows import Row

_DEEPEST = 3  # levels of nested objects whose fields count as columns


def normal_name(name: str) -> str:
    """Turn a `name` such as "Final Answer" into final_answer."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def numbered(names: Sequence[str]) -> list[str]:
    """Tell repeated `names` apart, as answer#1 and answer#2, so that neither hides the other."""
    counts = Counter(names)
    return [f"{name}#{names[:at].count(name) + 1}" if counts[name] > 1 else name for at, name in enumerate(names)]


@lru_cache(maxsize=1024)
def _column_names(prefix: str, keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(numbered([prefix + normal_name(key) for key in keys]))


def flattened(row: Row, prefix: str = "") -> Row:
    """Return `row` by normal names that start with `prefix`. A nested object's fields are added by dotted names."""
    keys = tuple(row)
    names = _column_names(prefix, keys)
    flat = dict(row) if names == keys else dict(zip(names, row.values(), strict=True))
    if dict in map(type, row.values()) and prefix.count(".") < _DEEPEST:
        for name, value in list(flat.items()):
            if isinstance(value, dict):
                flat.update(flattened(value, f"{name}."))
    return flat
