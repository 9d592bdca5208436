"""A data row -> the token ids of the teacher's prompt."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta

Conversation = list[dict[str, Any]]

CUT_MARK = " [...] "
# A Unicode noncharacter. Placed inside a control token, it marks where tokenising stops and starts again.
_BREAK = "\ufdd0"
_TEMPLATES = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True)


@dataclass(frozen=True, kw_only=True)
class PromptSettings:
    show: str
    solution_key: str
    answer_key: str
    template: str
    template_file: str | None
    prompt_key: str | None

    @cached_property
    def template_text(self) -> str:
        if self.template_file is None:
            return self.template
        return Path(self.template_file).expanduser().read_text(encoding="utf-8-sig")

    @property
    def template_variables(self) -> set[str]:
        return jinja2.meta.find_undeclared_variables(_TEMPLATES.parse(self.template_text))

    @property
    def privileged_field(self) -> tuple[str, str]:
        """The setting that names what the teacher is shown, and that field."""
        if self.prompt_key is not None:
            return "prompt_key", self.prompt_key
        return ("solution_key", self.solution_key) if self.show == "solution" else ("answer_key", self.answer_key)

    @property
    def columns(self) -> set[str]:
        return {key.split(".")[0] for key in (self.solution_key, self.answer_key, self.prompt_key) if key}


@dataclass(frozen=True)
class TeacherPrompt:
    ids: list[int]
    missing: bool  # the row lacks what the teacher should be shown
    overlong: bool  # it exceeded the limit, and lost as much of its solution as that took


def field_at(row: Any, key: str) -> Any:
    """The value at a dotted key, or None."""
    for name in key.split("."):
        row = row.get(name) if isinstance(row, Mapping) else None
    return row


def field_names(row: Mapping[str, Any]) -> list[str]:
    """Every dotted key of the row."""
    names = []
    for name, value in row.items():
        inner = field_names(value) if isinstance(value, Mapping) else []
        names += [f"{name}.{key}" for key in inner] or [name]
    return names


def as_text(value: Any) -> str:
    if value is None or value != value:  # the second is how pandas writes a gap
        return ""
    if isinstance(value, Mapping):
        return json.dumps(value, ensure_ascii=False, default=str) if any(map(as_text, value.values())) else ""
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, map(as_text, value)))
    return str(value).strip()


class TeacherPrompter:
    def __init__(
        self, settings: PromptSettings, tokenizer: Any, *, max_length: int, chat_template_kwargs: Mapping[str, Any]
    ) -> None:
        self.settings, self.tokenizer, self.max_length = settings, tokenizer, max_length
        self._chat_template_kwargs = {**chat_template_kwargs, "tokenize": False, "add_generation_prompt": True}
        self._template = _TEMPLATES.from_string(settings.template_text)
        # Chat templates also use added tokens that are not marked special, such as </think>.
        added = tokenizer.added_tokens_decoder.values()
        controls = [token.content for token in added if token.special or token.content[0] in "<["]
        self._control_start = re.compile(f"(?=(?:{'|'.join(map(re.escape, controls)) or '(?!)'}))(.)", re.DOTALL)

    def encode(self, conversation: Conversation) -> list[int]:
        text = self.tokenizer.apply_chat_template(conversation, **self._chat_template_kwargs)
        pieces = self.tokenizer(text.split(_BREAK), add_special_tokens=False, verbose=False)["input_ids"]
        return [token for piece in pieces for token in piece]

    def __call__(
        self, row: Mapping[str, Any], conversation: Conversation, student_ids: Sequence[int] | None = None
    ) -> TeacherPrompt:
        """`conversation` is the student's. `student_ids` are the tokens that the student really saw, if known."""
        settings = self.settings
        solution = as_text(field_at(row, settings.solution_key)) if settings.show == "solution" else ""
        given = field_at(row, settings.prompt_key) if settings.prompt_key else None
        if given:
            build = self._from_given(given, solution)
        else:
            build = self._from_template(conversation, as_text(field_at(row, settings.answer_key)), student_ids)
        missing = not as_text(field_at(row, settings.privileged_field[1]))

        ids = build(solution)
        if len(ids) <= self.max_length:
            return TeacherPrompt(ids, missing, overlong=False)
        frame, kept = len(build(CUT_MARK)), len(solution)
        while kept and len(ids) > max(self.max_length, frame):
            kept = int(0.99 * kept * max(self.max_length - frame, 0) / (len(ids) - frame))
            ids = build(_without_middle(solution, kept))
        return TeacherPrompt(ids, missing, overlong=True)

    def _as_plain_text(self, text: str) -> str:
        return self._control_start.sub(rf"\1{_BREAK}", text)

    def _from_given(self, given: Any, solution: str) -> Callable[[str], list[int]]:
        if not (isinstance(given, list) and all(isinstance(turn, Mapping) and "role" in turn for turn in given)):
            raise ValueError(
                f"gift.teacher.prompt_key={self.settings.prompt_key} must name a list of messages with a role and "
                f"content, but a row holds {str(given)[:80]!r}. For plain text, use gift.teacher.solution_key."
            )

        def build(shown: str) -> list[int]:
            *earlier, last = contents = [_text_of(turn) for turn in given]
            if solution:
                contents = [*earlier, last.replace(solution, shown)]
            turns = zip(given, contents, strict=True)
            return self.encode([{**turn, "content": self._as_plain_text(content)} for turn, content in turns])

        return build

    def _from_template(
        self, conversation: Conversation, answer: str, student_ids: Sequence[int] | None
    ) -> Callable[[str], list[int]]:
        user_turns = [index for index, turn in enumerate(conversation) if turn["role"] == "user"]
        if not user_turns:
            raise ValueError("A prompt has no user turn to add the solution to. Use gift.teacher.prompt_key.")
        asked = user_turns[-1]
        rendered = None if student_ids is None else self.encode(conversation)

        def build(shown: str) -> list[int]:
            content = self._template.render(
                question=_text_of(conversation[asked]),
                solution=self._as_plain_text(shown),
                answer=self._as_plain_text(answer),
            )
            turn = {**conversation[asked], "content": content.rstrip("\n")}
            ids = self.encode([*conversation[:asked], turn, *conversation[asked + 1 :]])
            return ids if rendered is None or student_ids is None else _rebased(ids, rendered, list(student_ids))

        return build


def _text_of(turn: Mapping[str, Any]) -> str:
    content = turn["content"] or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _without_middle(text: str, kept: int) -> str:
    """A solution sets out at its start and concludes at its end, so the middle goes."""
    return text[: kept // 2] + CUT_MARK + text[len(text) - (kept - kept // 2) :]


def _rebased(teacher: list[int], rendered: list[int], seen: list[int]) -> list[int]:
    """Carry over what an agent loop added to the student's prompt, such as tool descriptions."""
    if rendered[-len(seen) :] == seen:  # the same prompt, or one that verl cut from the left
        return teacher
    shared = sum(takewhile(bool, map(eq, teacher, rendered)))
    start = len(seen) - (len(rendered) - shared)
    if start < 0 or seen[start:] != rendered[shared:]:
        raise ValueError(
            "The student's prompt does not end as the row's messages do under data.apply_chat_template_kwargs, so "
            "the teacher's cannot be derived from it. Give the teacher's conversation in gift.teacher.prompt_key."
        )
    return seen[:start] + teacher[shared:]
