"""A row of a data set, and how its fields are read."""

import json
from collections.abc import Mapping

Row = Mapping[str, object]


def field_at(row: Row, key: str) -> object:
    """Return the value in `row` at a dotted `key` such as `extra_info.solution`, or None if there is none."""
    value: object = row
    for name in key.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def field_names(row: Row) -> list[str]:
    """List every dotted key of `row`."""
    names = []
    for name, value in row.items():
        inner = field_names(value) if isinstance(value, Mapping) else []
        names += [f"{name}.{key}" for key in inner] or [name]
    return names


def as_text(value: object) -> str:
    """Return a field's `value` as text: a list has one item a line, a mapping is JSON, and a gap is empty."""
    if isinstance(value, str):
        return value.strip()
    if value is None or value != value:  # pandas writes a gap as NaN, which differs from itself
        return ""
    if isinstance(value, Mapping):
        return json.dumps(value, ensure_ascii=False, default=str) if any(map(as_text, value.values())) else ""
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, map(as_text, value)))
    return str(value).strip()
