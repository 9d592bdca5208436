"""The typed form of `gift.teacher`."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import jinja2
import jinja2.meta
from pydantic import Field, PositiveInt, field_validator, model_validator

from gift_verl.config.group import Group

Source = Literal["solution", "answer", "sibling", "feedback", "nothing"]
FieldName = Annotated[str, Field(min_length=1)]

TEMPLATES = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True)
# The template's variable that holds each source's text.
VARIABLE_OF = {"solution": "solution", "sibling": "solution", "answer": "answer", "feedback": "feedback"}


class TeacherSettings(Group):
    kind: Literal["live", "frozen", "ema"]
    model_path: FieldName | None
    ema_decay: float = Field(ge=0, lt=1)
    ema_every: PositiveInt | Literal["step"]
    show: Source | list[Source]
    solution_key: FieldName
    answer_key: FieldName
    sibling_min_reward: float
    template: str
    template_file: str | None
    feedback_template: str
    chat_template_kwargs: dict[str, object]
    prompt_key: FieldName | None
    max_prompt_length: PositiveInt | None
    max_token_len_per_gpu: PositiveInt | None

    @cached_property
    def sources(self) -> list[Source]:
        """What a row may be shown, in order of preference. A plain `solution` falls back on the answer."""
        if isinstance(self.show, list):
            return self.show
        return ["solution", "answer"] if self.show == "solution" else [self.show]

    @cached_property
    def template_text(self) -> str:
        if self.template_file is None:
            return self.template
        return Path(self.template_file).expanduser().read_text(encoding="utf-8-sig")

    @cached_property
    def template_variables(self) -> set[str]:
        return _variables(self.template_text)

    @property
    def asked_for(self) -> list[Source]:
        """The sources that `show` names."""
        return self.show if isinstance(self.show, list) else [self.show]

    @property
    def data_fields(self) -> dict[str, str]:
        """The fields of the data that hold what `show` names, by the setting that names each."""
        if self.prompt_key is not None:
            return {"prompt_key": self.prompt_key}
        keys = {"solution": self.solution_key, "answer": self.answer_key}
        return {f"{source}_key": keys[source] for source in self.asked_for if source in keys}

    @property
    def depends_on_data(self) -> bool:
        """Whether the data's fields are all that the teacher can be shown."""
        return set(self.asked_for) <= {"solution", "answer"}

    @field_validator("show", mode="before")
    @classmethod
    def _check_show(cls, show: object) -> object:
        sources, known = show if isinstance(show, list) else [show], [*VARIABLE_OF, "nothing"]
        if not sources or any(source not in known for source in sources):
            raise ValueError(
                "gift.teacher.show must be one of solution, answer, sibling, feedback, nothing, or a list of them in "
                f"order of preference, got {show!r}."
            )
        if "nothing" in sources[:-1]:
            raise ValueError("gift.teacher.show never gets past `nothing`, which suits every row. Put it last.")
        return show

    @model_validator(mode="after")
    def _check_combination(self) -> "TeacherSettings":
        if self.model_path is not None and self.kind == "ema":
            raise ValueError(
                "gift.teacher.model_path names a frozen model, which cannot be an average of the actor. "
                "Set gift.teacher.kind=frozen."
            )
        is_the_student = self.kind == "live" and self.model_path is None and not self.chat_template_kwargs
        if "nothing" in self.sources and is_the_student:
            raise ValueError(
                "With gift.teacher.show=nothing the live teacher is the student, and teaches nothing. "
                "Set gift.teacher.model_path, or show it something."
            )
        if self.prompt_key is not None and not self.depends_on_data:
            raise ValueError(
                f"gift.teacher.prompt_key gives the teacher's whole conversation, so gift.teacher.show={self.show} "
                "would have no effect. Set gift.teacher.prompt_key=null."
            )
        self._check_templates()
        return self

    def _check_templates(self) -> None:
        setting = "gift.teacher.template" if self.template_file is None else "gift.teacher.template_file"
        shown = {VARIABLE_OF[source] for source in self.asked_for if source in ("solution", "sibling", "answer")}
        _check_template(setting, lambda: self.template_text, ["question", "solution", "answer"], needed=shown)
        _check_template(
            "gift.teacher.feedback_template",
            lambda: self.feedback_template,
            ["question", "feedback"],
            needed={"feedback"},
        )


def _variables(template: str) -> set[str]:
    return jinja2.meta.find_undeclared_variables(TEMPLATES.parse(template))


def _check_template(setting: str, read: Callable[[], str], known: list[str], needed: set[str]) -> None:
    try:
        used = _variables(read())
    except (OSError, UnicodeError, jinja2.TemplateSyntaxError) as error:
        raise ValueError(f"{setting} cannot be read as a Jinja template in UTF-8: {error}") from None
    if unknown := used - set(known):
        raise ValueError(f"{setting} uses {sorted(unknown)}; only {', '.join(known)} exist.")
    if unused := {"question", *needed} - used:
        raise ValueError(f"{setting} must use {' and '.join('{{ ' + name + ' }}' for name in sorted(unused))}.")
