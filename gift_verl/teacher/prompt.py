"""From a data row to the token ids of the teacher's prompt."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any

from transformers import PreTrainedTokenizerBase

from gift_verl.config.teacher import TEMPLATES, TeacherSettings
from gift_verl.rows import Row, as_text, field_at
from gift_verl.teacher.sources import NO_ROLLOUT_TEXTS, RolloutTexts, Shown, choose

Turn = Mapping[str, Any]  # a role, and content that is text or a list of parts
Conversation = list[Turn]
Build = Callable[[str], list[int]]  # the prompt's ids, given the long text in it, which may have been cut

CUT_MARK = " [...] "
# A Unicode noncharacter. Placed inside a control token, it marks where tokenising stops and starts again.
_BREAK = "\ufdd0"


class ChatFormat:
    """One model's way from a conversation to the token ids of a prompt."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, chat_template_kwargs: Mapping[str, object]) -> None:
        self.tokenizer = tokenizer
        self._options = {**chat_template_kwargs, "tokenize": False, "add_generation_prompt": True}
        # Chat templates also use added tokens that are not marked special, such as </think>.
        added = tokenizer.added_tokens_decoder.values()
        controls = [token.content for token in added if token.special or token.content[0] in "<["]
        # Gemma has thousands of them, so look at the first character before trying each.
        any_start, any_control = _any_of({control[0] for control in controls}), _any_of(controls)
        self._first_character_of_control = re.compile(f"(?={any_start})(?={any_control})(.)", re.DOTALL)

    def encode(self, conversation: Conversation) -> list[int]:
        text = self.tokenizer.apply_chat_template(conversation, **self._options)
        pieces = self.tokenizer(text.split(_BREAK), add_special_tokens=False, verbose=False)["input_ids"]
        return [token for piece in pieces for token in piece]

    def as_plain_text(self, text: str) -> str:
        """Mark `text` so that `encode` spells out any control token in it, rather than obeying it."""
        return self._first_character_of_control.sub(rf"\1{_BREAK}", text)


@dataclass(frozen=True)
class TeacherPrompt:
    ids: list[int] | None  # None if the row has nothing to show, and is therefore not taught
    missing: bool  # the row lacks the first choice of what the teacher should be shown
    overlong: bool = False  # it exceeded the limit, and lost as much of its long text as that took


class TeacherPrompter:
    def __init__(self, settings: TeacherSettings, student: ChatFormat, teacher: ChatFormat, max_length: int) -> None:
        self.settings, self.student, self.teacher, self.max_length = settings, student, teacher, max_length
        self._template = TEMPLATES.from_string(settings.template_text)
        self._feedback_template = TEMPLATES.from_string(settings.feedback_template)

    def __call__(
        self,
        row: Row,
        conversation: Conversation,
        student_ids: Sequence[int] | None = None,
        rollout: RolloutTexts = NO_ROLLOUT_TEXTS,
    ) -> TeacherPrompt:
        """Build the teacher's prompt for one response.

        Args:
            row: The data row.
            conversation: The student's messages.
            student_ids: The tokens that the student really saw, if they are known.
            rollout: What this step's rollouts offer to show.
        """
        settings, shown = self.settings, choose(self.settings, row, rollout)
        given = field_at(row, settings.prompt_key) if settings.prompt_key else None
        missing = not as_text(given) if settings.prompt_key else shown is None or shown.source != settings.sources[0]
        long_text = "" if shown is None else shown.long_text
        if given:
            build = self._from_given(given, long_text)
        elif shown is not None:
            build = self._from_template(conversation, shown, student_ids)
        else:
            return TeacherPrompt(None, missing)

        ids = build(long_text)
        if len(ids) <= self.max_length:
            return TeacherPrompt(ids, missing)
        frame_tokens, kept_characters = len(build(CUT_MARK)), len(long_text)
        room = max(self.max_length - frame_tokens, 0)
        while kept_characters and len(ids) - frame_tokens > room:
            kept_characters = int(0.99 * kept_characters * room / (len(ids) - frame_tokens))
            ids = build(_without_middle(long_text, kept_characters))
        return TeacherPrompt(ids, missing, overlong=True)

    def _from_given(self, given: object, solution: str) -> Build:
        if not (isinstance(given, list) and all(isinstance(turn, Mapping) and "role" in turn for turn in given)):
            raise ValueError(
                f"gift.teacher.prompt_key={self.settings.prompt_key} must name a list of messages with a role and "
                f"content, but a row holds {str(given)[:80]!r}. For plain text, use gift.teacher.solution_key."
            )

        def build(long_text: str) -> list[int]:
            contents = [_text_of(turn) for turn in given]
            if solution:
                contents[-1] = contents[-1].replace(solution, long_text)
            turns = zip(given, map(self.teacher.as_plain_text, contents), strict=True)
            return self.teacher.encode([{**turn, "content": content} for turn, content in turns])

        return build

    def _from_template(self, conversation: Conversation, shown: Shown, student_ids: Sequence[int] | None) -> Build:
        user_turns = [index for index, turn in enumerate(conversation) if turn["role"] == "user"]
        if not user_turns:
            raise ValueError("A prompt has no user turn to add the solution to. Use gift.teacher.prompt_key.")
        asked = user_turns[-1]
        rendered = None if student_ids is None else self.student.encode(conversation)

        def build(long_text: str) -> list[int]:
            turns = list(conversation)
            if shown.source != "nothing":
                texts = {name: self.teacher.as_plain_text(text) for name, text in shown.variables(long_text).items()}
                template = self._feedback_template if shown.source == "feedback" else self._template
                content = template.render(question=_text_of(turns[asked]), **texts)
                turns[asked] = {**turns[asked], "content": content.rstrip("\n")}
            ids = self.teacher.encode(turns)
            return ids if rendered is None or student_ids is None else _rebased(ids, rendered, list(student_ids))

        return build


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, texts)) or "(?!)"


def _text_of(turn: Turn) -> str:
    content = turn["content"] or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _without_middle(text: str, kept: int) -> str:
    """A solution sets out at its start and concludes at its end, so the middle goes."""
    return text[: kept // 2] + CUT_MARK + text[len(text) - (kept - kept // 2) :]


def _rebased(teacher: list[int], rendered: list[int], seen: list[int]) -> list[int]:
    """Carry over what an agent loop added to the student's prompt, such as tool descriptions.

    `rendered` is the student's prompt as the row's messages alone give it, and `seen` as the student really had it.
    """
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
