"""Which columns of a public data set hold the question, the answer and the solution."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from gift_verl.rows import as_text
from gift_verl.tasks.answers import last_boxed
from gift_verl.tasks.roles import stated_roles

Row = Mapping[str, Any]

# In order of preference.
QUESTIONS = ("extra_info.problem", "problem", "question", "quiz", "query", "prompt", "instruction", "input")
ANSWERS = (
    *("reward_model.ground_truth", "final_answer", "expected_answer", "correct_answer", "ground_truth"),
    *("answer", "answers", "gold", "target", "solution_text"),
)
SOLUTIONS = (
    *("extra_info.solution", "solution", "reference_solution", "r1_solution_1", "generated_solution", "solutions"),
    *(
        "generations",
        "rationale",
        "explanation",
        "reasoning",
        "steps",
        "cot",
        "response",
        "output",
        "extra_info.answer",
    ),
)
SOLUTION_IN_PARTS = ("cot_head", "cot_repeat_steps", "cot_foot")  # Knights-and-Knaves
ALTERNATIVES = ("solutions", "generations")  # lists of whole solutions; any other list is the steps of one
QUESTION_PARTS = ("choices", "options", "body", "context", "passage")
LONGEST_BARE_ANSWER = 120

_AFTER_HASHES = re.compile(r"####[ \t]*([^\s#].*)(?:\n.*)?\Z")  # on the last line but one at most, unlike a heading
_CHAT_MARKUP = re.compile(r"<\|[a-z_]+\|>|\[INST\]|<start_of_turn>")


def flattened(row: Row, prefix: str = "") -> dict[str, Any]:
    """By dotted names, whatever their case and spacing."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        key = prefix + normal_name(name)
        value = value.replace("\N{NO-BREAK SPACE}", " ") if isinstance(value, str) else value
        flat |= flattened(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
    return flat


def normal_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def marked_answer(text: str) -> str | None:
    """The answer that a worked solution marks, after #### or in a box."""
    hashes = _AFTER_HASHES.search(text)
    return last_boxed(text) or (hashes[1].strip() if hashes else None)


@dataclass(frozen=True, kw_only=True)
class Columns:
    question: str
    answer: str
    solution: Sequence[str]
    answer_is_marked: bool  # the answer column holds worked solutions

    def conversation(self, row: Row) -> list[dict[str, str]]:
        """Empty if the row has no question."""
        value = row.get(self.question)
        if isinstance(value, list) and all(isinstance(turn, Mapping) for turn in value):
            turns = [{"role": turn["role"], "content": as_text(turn["content"])} for turn in value]
        else:
            turns = [{"role": "user", "content": as_text(value)}]
        if any(_CHAT_MARKUP.search(turn["content"]) for turn in turns):
            raise ValueError(
                f"Column {self.question!r} holds one model's chat markup. Name the plain question with --question."
            )
        if turns and turns[-1]["role"] != "user":
            raise ValueError(
                f"Column {self.question!r} ends with a reply, which the student must not see. Use --question."
            )
        return turns if turns and turns[-1]["content"] else []

    def answer_of(self, row: Row) -> str:
        text = _answer_text(row.get(self.answer))
        return marked_answer(text) or ("" if self.answer_is_marked else text)

    def solution_of(self, row: Row) -> str:
        values = ((name, row.get(name)) for name in self.solution)
        return as_text(
            [value[:1] if name in ALTERNATIVES and isinstance(value, list) else value for name, value in values]
        )

    def __str__(self) -> str:
        answer = f"{self.answer} (boxed, or after ####)" if self.answer_is_marked else self.answer
        return f"question: {self.question}; answer: {answer}; solution: {' + '.join(self.solution) or 'none'}"


def _answer_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(filter(None, map(_answer_text, value)))
    if isinstance(value, float) and value == value:
        return format(Decimal(repr(value)).normalize(), "f")  # 27, not 27.0; 0.00001, not 1e-05
    return as_text(value)


def choose_columns(
    rows: Sequence[Row], question: str | None = None, answer: str | None = None, solution: Sequence[str] | None = None
) -> Columns:
    """From a sample of flattened rows. What is given is taken as it is."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    listing = f"The columns are: {', '.join(names)}."

    def filled(name: str) -> list[Any]:
        return [row[name] for row in rows if as_text(row.get(name))]

    def mostly(name: str, holds: Callable[[Any], Any]) -> bool:
        return 2 * sum(bool(holds(value)) for value in filled(name)) > len(filled(name))

    def given(flag: str, name: str) -> str:
        if normal_name(name) not in names:
            raise ValueError(f"{flag} {name}: there is no such column. {listing}")
        return normal_name(name)

    if question is None:
        question = next(filter(filled, QUESTIONS), None)
        if question is None:
            raise ValueError(f"Cannot tell which column holds the question. Name it with --question. {listing}")
        others = (*QUESTION_PARTS, "input") if question == "instruction" else QUESTION_PARTS
        if parts := [name for name in others if 2 * len(filled(name)) > len(rows)]:
            raise ValueError(
                f"Column {parts[0]!r} may hold a part of the question, which {question!r} would then lack. Name a "
                "column that holds all of it with --question."
            )
    question = given("--question", question)

    if solution is not None:
        solution = [given("--solution", name) for name in solution]
    elif all(map(filled, SOLUTION_IN_PARTS)):
        solution = SOLUTION_IN_PARTS
    else:
        solution = [name for name in SOLUTIONS if mostly(name, _is_text)][:1]

    candidates = [given("--answer", answer)] if answer else [*filter(filled, ANSWERS), *solution[-1:]]
    if not candidates:
        raise ValueError(f"Cannot tell which column holds the answer. Name it with --answer. {listing}")
    column = candidates[0]
    marked = mostly(column, lambda value: marked_answer(as_text(value)))
    longest = LONGEST_BARE_ANSWER if column in ANSWERS else 20
    if not (answer or marked or mostly(column, lambda value: len(as_text(value)) <= longest or _is_roles(value))):
        raise ValueError(
            f"Column {column!r} reads like a worked solution, with no answer boxed or after ####. Name the column of "
            f"final answers with --answer. {listing}"
        )
    if marked and not solution and mostly(column, lambda value: last_boxed(as_text(value)) is None or len(value) > 40):
        solution = [column]
    return Columns(
        question=question,
        answer=column,
        solution=solution if marked or solution != [column] else [],
        answer_is_marked=marked,
    )


def _is_text(value: Any) -> bool:
    return all(isinstance(part, str) for part in (value if isinstance(value, list) else [value]))


def _is_roles(value: Any) -> bool:
    """One short clause a person, unlike the reasoning that leads there."""
    return len(as_text(value)) <= 40 * len(stated_roles(as_text(value)))
