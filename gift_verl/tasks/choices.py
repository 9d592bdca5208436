"""Multiple choice: the choices in any layout become lettered lines, and the answer becomes a letter."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from zlib import crc32

from gift_verl.rows import Row
from gift_verl.tasks.columns import Columns
from gift_verl.tasks.final_answers import AnswerReader, value_text, written_out

_LABEL = r"\(?([A-Za-z]|\d\d?) ?(?:\)|[.:](?=\s))\s*"
_LETTER_IN_TEXT = re.compile(r"(?:^|[\s,;|]+)\(?([A-Za-z]) ?(?:\)|[.:](?=\s))\s*")
_WAYS = {"label": "its label", "text": "its text", "from-0": "0 is A", "from-1": "1 is A"}


@dataclass(frozen=True)
class Choices:
    texts: list[str]
    labels: list[str]  # what the source calls them, in upper case

    def added_to(self, question: str) -> str:
        """Return `question` followed by the lettered choices, unless it shows them so already."""
        lettered = list(zip(LETTERS, self.texts, strict=False))
        if all(text in question and re.search(rf"\b{mark}\W+{re.escape(text)}", question) for mark, text in lettered):
            return question
        return "\n".join([question, "", *(f"{letter}. {text}" for letter, text in lettered)])

    def readings(self, answer: str) -> dict[str, str]:
        """Return the letters that `answer` stands for, under each value of --choice-answer that fits it."""
        labelled = re.fullmatch(rf"{_LABEL}(.+)", answer)
        picks = [labelled[1]] if labelled and labelled[2] in self.texts else re.split(r"\s*,\s*", answer)
        picks = [pick.strip("().").upper() for pick in picks]
        numbers = [str(number) for number in range(len(self.texts) + 1)]
        ways = {
            "label": (self.labels, picks),
            "text": ([text.casefold() for text in self.texts], [answer.casefold()]),
            "from-0": (numbers[:-1], picks),
            "from-1": (numbers[1:], picks),
        }
        return {
            way: ", ".join(LETTERS[names.index(pick)] for pick in picked)
            for way, (names, picked) in ways.items()
            if all(pick in names for pick in picked)
        }


def choices_of(row: Row, columns: Columns) -> Choices | None:
    """Read the choices of `row` from their `columns`. The result is None for an open question."""
    values = [written_out(row.get(name)) for name in columns.choices]
    labels: list[str] = []
    if len(values) == 1:
        texts, labels = _of_one_cell(values[0], columns.choices[0])
    else:
        texts = [value_text(row.get(name)) for name in columns.choices]
    if columns.answer in columns.choices:  # the right choice has its own column, so its place must not tell
        texts = [value_text(item) for value in values for item in (value if isinstance(value, list) else [value])]
        texts = sorted(filter(None, texts), key=lambda text: crc32(f"{row.get(columns.question[0])}{text}".encode()))
        texts = texts if len(texts) > 1 else []
    while texts and not texts[-1]:
        texts.pop()
    if not texts:
        return None
    if not 1 < len(texts) <= len(LETTERS):
        raise ValueError(
            f"Cannot read 2 to {len(LETTERS)} choices from {values!r:.80}. Name their columns with --choices, or pass "
            "--choices alone to add none."
        )
    marks = [found for text in texts if (found := re.fullmatch(rf"{_LABEL}(.+)", text, re.DOTALL))]
    written = [found[1].upper() for found in marks]
    if written in (list(LETTERS[: len(texts)]), [str(number + 1) for number in range(len(texts))]):
        texts, labels = [found[2] for found in marks], labels or written
    return Choices(texts, [label.strip("().").upper() for label in labels or LETTERS][: len(texts)])


def _of_one_cell(value: object, column: str) -> tuple[list[str], list[str]]:
    """Return the texts of the choices, and their labels if the cell has any."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {key: [item.get(key) for item in value] for key in value[0]}
    if isinstance(value, dict):
        texts = next((value[key] for key in ("text", "value", "content") if isinstance(value.get(key), list)), None)
        if texts is not None:
            return list(map(value_text, texts)), list(map(value_text, value.get("label") or value.get("key") or ()))
        if any(len(str(key).strip("().")) > 1 for key in value):
            raise ValueError(
                f"Cannot read choices from {value!r:.80}. Name the field that lists them: --choices {column}.FIELD."
            )
        keys = sorted(value, key=str)
        return [value_text(value[key]) for key in keys], list(map(str, keys))
    if isinstance(value, list):
        return list(map(value_text, value)), []
    text = value_text(value)
    before, *pieces = _LETTER_IN_TEXT.split(text)
    if not before and len(pieces) > 2 and LETTERS.startswith("".join(pieces[::2]).upper()):
        return pieces[1::2], []
    return [line.strip() for line in text.splitlines() if line.strip()], []


def choose_reading(rows: Iterable[Row], columns: Columns, answer_of: AnswerReader) -> str:
    """Find how the answers of all `rows` name their choices, as a value of --choice-answer.

    `columns` and `answer_of` read a row. The reading that fits most rows wins, and a tie that matters is asked about.
    """
    if columns.answer in columns.choices:
        return "text"
    seen: Counter[tuple[tuple[str, str], ...]] = Counter()
    for row in rows:
        if choices := choices_of(row, columns):
            seen[tuple(choices.readings(picked(row, columns, answer_of)).items())] += 1
    fits = {way: sum(count for readings, count in seen.items() if way in dict(readings)) for way in _WAYS}
    best = [way for way in _WAYS if fits[way] == max(fits.values())]
    if best[0] != "label" and any(len({dict(readings).get(way) for way in best}) > 1 for readings in seen):
        raise ValueError(
            f"Column {columns.answer!r} can name a choice in more than one way. Pass "
            + " or ".join(f"--choice-answer {way} ({_WAYS[way]})" for way in best)
            + "."
        )
    return best[0]


def picked(row: Row, columns: Columns, answer_of: AnswerReader) -> str:
    """Return the answer of a `row` with choices, where a list picks several. `columns` and `answer_of` read it."""
    value = row.get(columns.answer)
    if isinstance(value, list):
        return ", ".join(map(value_text, value))
    return answer_of(value) if columns.answer_is_marked else value_text(value)
