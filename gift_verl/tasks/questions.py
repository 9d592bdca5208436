"""A row's question, as the messages that the student is sent."""

import re

from gift_verl.rows import Row, as_text
from gift_verl.tasks.columns import Columns

Messages = list[dict[str, str]]

_CHAT_MARKUP = re.compile(r"<\|[a-z_]+\|>|\[INST\]|<start_of_turn>")
_MEDIA_MARK = re.compile(r"<(?:image|video|audio)[ _]?\d*>|<img [^>]*src=|!\[[^\]\n]*\]\([^)\s]*[./][a-z]{3}[^)\s]*\)")
_ROLES = {"human": "user", "gpt": "assistant"}  # ShareGPT's names


def cell_text(value: object) -> str:
    """Return a cell's `value` as text, with plain spaces."""
    return as_text(value).replace("\N{NO-BREAK SPACE}", " ")


def conversation(row: Row, columns: Columns) -> Messages:
    """Join the question's `columns` of `row`, without its choices. The result is empty if the row has no question."""
    earlier: Messages = []
    parts = []
    for name in columns.question:
        value = row.get(name)
        if isinstance(value, list) and value and all(isinstance(turn, dict) and _role(turn) for turn in value):
            *earlier, last = [{"role": _role(turn), "content": _content(turn)} for turn in value]
            if last["role"] != "user":
                raise ValueError(f"Column {name!r} ends with a reply, which the student must not see. Use --question.")
            value = last["content"]
        elif isinstance(value, list | dict) and value and not (columns.question_is_named or name == "input"):
            raise ValueError(
                f"Column {name!r} holds a list or an object, not one question. Give each question its own row, or pass "
                f"--question {name} to show all of it."
            )
        if text := cell_text(value):
            parts.append(text)
    if not parts:
        return []
    messages = [*earlier, {"role": "user", "content": "\n\n".join(parts)}]
    for message in messages:
        if _CHAT_MARKUP.search(message["content"]):
            raise ValueError("The question holds one model's chat markup. Name the plain question with --question.")
    for name in columns.context:
        context, question = cell_text(row.get(name)), messages[-1]["content"]
        is_repeat = question in context or (len(context) > 20 and context in question)
        if context and not is_repeat:
            asked = " ".join(columns.question)
            raise ValueError(
                f"Column {name!r} may hold a part of the question. Pass --question {' '.join(columns.context)} {asked} "
                f"to join them, or --question {asked} to leave it out."
            )
    return messages


def needs_media(row: Row, columns: Columns, messages: Messages) -> bool:
    """Whether `row` has an image, a video or a sound, in one of its `columns` or marked in its `messages`."""
    for message in messages:
        if _MEDIA_MARK.search(message["content"]):
            return True
    return bool(columns.media) and any(row.get(name) and as_text(row[name]) for name in columns.media)


def _role(turn: Row) -> str:
    role = as_text(turn.get("role") or turn.get("from")).casefold()
    return _ROLES.get(role, role)


def _content(turn: Row) -> str:
    content = turn.get("content") or turn.get("value")
    if isinstance(content, list):  # typed parts, of which any without text is an image or the like
        content = [(part.get("text") or "<image>") if isinstance(part, dict) else part for part in content]
    return cell_text(content)
