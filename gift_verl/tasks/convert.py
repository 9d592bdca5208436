"""The rows of one source -> problems, each with its prompt, answer and solution."""

import re
from collections import Counter
from typing import NamedTuple

from gift_verl.rows import Row, as_text
from gift_verl.tasks.choices import choices_of, choose_reading, picked
from gift_verl.tasks.columns import ALTERNATIVES, choose_columns
from gift_verl.tasks.final_answers import AnswerReader
from gift_verl.tasks.options import Options
from gift_verl.tasks.questions import Messages, cell_text, conversation, needs_media
from gift_verl.tasks.roles import stated_roles
from gift_verl.tasks.sources import Source

MATHS_INSTRUCTION = "Reason step by step, then give your final answer in \\boxed{}."
CHOICE_INSTRUCTION = "Reason step by step, then give the letter of your choice in \\boxed{}."
LOGIC_INSTRUCTION = (
    "Reason step by step, then give everyone's role in one box, as in \\boxed{NAME is a knight, NAME is a knave}."
)
# What stands in the question's column of a row that sums up a spreadsheet.
_SUMMARY_LABEL = re.compile(
    r"\W*(?:(?:grand|overall|sub)\W?)?(?:totals?|sum|average|avg|mean|median|count)(?: result)?\W*", re.IGNORECASE
)


class Problem(NamedTuple):
    prompt: Messages
    question: str
    answer: str
    solution: str


class Converter:
    """Chooses the columns of `source`, and converts its rows. What it leaves out is added to `counts`."""

    def __init__(self, source: Source, options: Options, counts: Counter[str]) -> None:
        self._options, self._counts = options, counts
        self._columns = columns = choose_columns(source, options)
        print(columns)
        self._answer_of = AnswerReader(columns.answer, columns.answer_is_marked, source.delimiter, options)
        self._reading = ""
        if columns.choices:
            self._reading = options.choice_answer or choose_reading(source, columns, self._answer_of)
            print(f"Answers to choices are read as with --choice-answer {self._reading}.")
        self._incomplete: dict[str, list[int]] = {}

    def __call__(self, number: int, row: Row) -> Problem | None:
        """Convert the `row` with this `number`, or count it and return None."""
        if self._options.difficulty is not None and not self._is_blank(row) and not self._in_band(row):
            self._counts["outside the difficulty band"] += 1
            return None
        columns = self._columns
        messages = conversation(row, columns)
        if needs_media(row, columns, messages):
            self._skip(number, "an image or other media, which GIFT cannot show")
            return None
        choices = choices_of(row, columns) if columns.choices else None
        if choices:
            answer = choices.readings(picked(row, columns, self._answer_of)).get(self._reading, "")
        else:
            answer = self._answer_of(row.get(columns.answer))

        if not messages and self._is_blank(row):
            self._counts["blank"] += 1
        elif not messages or self._answer_of.is_gap(messages[-1]["content"]) or not (answer or choices):
            self._skip(number, "no question or no answer")
        elif _SUMMARY_LABEL.fullmatch(messages[-1]["content"]) and any(map(str.isdigit, answer)):
            self._skip(number, "a spreadsheet's totals in place of a problem")
        elif not answer:
            self._skip(number, "an answer that is none of the choices (--choices alone adds no choices)")
        else:
            question = choices.added_to(messages[-1]["content"]) if choices else messages[-1]["content"]
            instruction = self._instruction(messages, answer, has_choices=choices is not None)
            messages[-1]["content"] = f"{question}\n\n{instruction}" if instruction else question
            return Problem(messages, question, answer, self._solution(row))
        return None

    def refuse_incomplete(self) -> None:
        """Raise ValueError if rows were incomplete, unless the user asked to skip those."""
        if self._incomplete and not self._options.skip_incomplete:
            lacks = "; ".join(
                f"{len(numbers)} of the rows had {lack} (data rows {', '.join(map(str, numbers[:15]))})"
                for lack, numbers in self._incomplete.items()
            )
            raise ValueError(
                f"{lacks}. Mend them, name other columns with --question and --answer, or pass --skip-incomplete."
            )

    def _skip(self, number: int, lack: str) -> None:
        self._counts[f"skipped for {lack}"] += 1
        self._incomplete.setdefault(lack, []).append(number)

    def _is_blank(self, row: Row) -> bool:
        return not any(map(as_text, row.values()))

    def _in_band(self, row: Row) -> bool:
        assert self._options.difficulty is not None
        low, high = self._options.difficulty
        try:
            return low <= float(as_text(row.get("difficulty"))) <= high
        except ValueError:
            raise ValueError("--difficulty needs a number in the column 'difficulty'.") from None

    def _instruction(self, messages: Messages, answer: str, has_choices: bool) -> str:
        if self._options.instruction is not None:
            return self._options.instruction
        for message in messages:
            if "\\boxed{}" in message["content"]:
                return ""
        return CHOICE_INSTRUCTION if has_choices else LOGIC_INSTRUCTION if stated_roles(answer) else MATHS_INSTRUCTION

    def _solution(self, row: Row) -> str:
        parts = []
        for name in self._columns.solution:
            value = row.get(name)
            text = cell_text(value[:1] if name in ALTERNATIVES and isinstance(value, list) else value)
            if text and not self._answer_of.is_gap(text):
                parts.append(text)
        return "\n".join(parts)
