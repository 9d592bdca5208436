"""The base of every group of settings: Pydantic's checks, with messages that name the Hydra key."""

from collections.abc import Collection, Mapping
from pkgutil import resolve_name
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

AnyGroup = TypeVar("AnyGroup", bound="Group")
TYPE_ERRORS = {"int_type": "int", "float_type": "float", "bool_type": "bool", "string_type": "str"}


class Group(BaseModel):
    """Strict, so that `top_k=true` is refused rather than read as 1."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls: type[AnyGroup], node: Mapping[str, object], path: str) -> AnyGroup:
        """Check `node`, which stands at the dotted `path` of the config. A refusal is a plain ValueError."""
        try:
            return cls.model_validate(node)
        except ValidationError as error:
            raise ValueError(cls._message(error.errors()[0], path)) from None

    @classmethod
    def _message(cls, error: ErrorDetails, path: str) -> str:
        group, kind, value = cls, error["type"], error["input"]
        names = [str(name) for name in error["loc"]]
        while names:  # walk down to the group that holds the faulty setting
            inner = group.model_fields[names[0]].annotation if names[0] in group.model_fields else None
            if not (isinstance(inner, type) and issubclass(inner, Group)) or (kind == "missing" and len(names) == 1):
                break
            group, path = inner, f"{path}.{names.pop(0)}"
        setting, known = ".".join([path, *names[:1]]), ", ".join(group.model_fields) or "nothing"
        if kind in ("extra_forbidden", "missing"):
            return f"{setting} {'is missing' if kind == 'missing' else 'is not a setting'}. {path} takes: {known}."
        if kind == "model_type":
            return f"{path} is a group of settings ({known}), but was set to {value!r}."
        if kind == "value_error":  # from a validator of ours, which words its own message
            return str(error["ctx"]["error"])
        wanted = error["msg"].removeprefix("Input should be ").removeprefix("String should have ")
        if kind in TYPE_ERRORS:
            wanted = f"of type {TYPE_ERRORS[kind]}"
        elif kind == "literal_error":
            wanted = "one of " + wanted.replace("'", "").replace(" or ", ", ")
        return f"{setting} must be {wanted}, got {value!r}."


def imported(setting: str, import_path: str, built_in: Collection[str], kind: str) -> object:
    """What `import_path` names, for a `setting` that takes either one of the `built_in` names or such a path."""
    try:
        return resolve_name(import_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"{setting} must be one of {', '.join(built_in)}, or the import path of {kind}: {error}"
        ) from None
