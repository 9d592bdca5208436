"""Which columns of a data set hold the question, its choices, the answer and the solution."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gift_verl.rows import Row, as_text
from gift_verl.tasks.names import normal_name
from gift_verl.tasks.options import Options
from gift_verl.tasks.roles import stated_roles

# In order of preference.
QUESTIONS = (
    *("extra_info.problem", "problem", "question.stem", "question", "quiz", "query", "prompt", "instruction", "input"),
)
CHOICES = ("choices", "options", "answer_choices", "answer_options", "question.choices", "candidates", "endings")
ANSWERS = (
    *("reward_model.ground_truth", "final_answer", "expected_answer", "correct_answer", "ground_truth"),
    *("answer", "answers", "gold", "target", "solution_text"),
)
CHOSEN = ("answerkey", "answer_key", "answer_index", "answer_idx", "correct", "label")  # answers, if there are choices
SOLUTIONS = (
    *("extra_info.solution", "solution", "reference_solution", "r1_solution_1", "generated_solution", "solutions"),
    *("generations", "rationale", "explanation", "reasoning", "steps", "cot", "response", "output"),
    "extra_info.answer",
)
SOLUTION_IN_PARTS = ("cot_head", "cot_repeat_steps", "cot_foot")  # Knights-and-Knaves
ALTERNATIVES = ("solutions", "generations")  # lists of whole solutions; any other list is the steps of one
LONGEST_BARE_ANSWER, LONGEST_BARE_SOLUTION = 120, 20

_CHOICE_COLUMN = re.compile(r"((?:option|choice|opt?|answer|ending)_?|)[a-j]|((?:option|choice|opt?|ending)_?)\d")
_WRONG_CHOICE = re.compile(r"(?:distractor|(?:incorrect|wrong)_answer)(?:s|_?\d)?")
_CONTEXT = re.compile(
    r"(?:\w+_)?(?:body|context|passage|paragraph|article|story|document|table|premise|hypothesis|fact|background"
    r"|scenario|evidence|figure|diagram|input|instruction)s?(?:_?\d|_text|_data)?|(?:pre_|post_)?text|(?:starter_)?code"
)
_MEDIA = re.compile(r"(?:\w+[_.])?(?:image|img|picture|photo|video|audio)s?(?:_?\d|_(?:url|path|file|name|base64)s?)?")


@dataclass(frozen=True, kw_only=True)
class Columns:
    question: Sequence[str]
    choices: Sequence[str]
    answer: str
    solution: Sequence[str]
    keep: Sequence[str]
    question_is_named: bool  # by the user
    answer_is_marked: bool  # the answer column holds worked solutions
    context: Sequence[str]  # unused, but named as if they held a part of the question
    media: Sequence[str]
    left_out: Sequence[str]

    def __str__(self) -> str:
        answer = f"{self.answer} (boxed, or after ####)" if self.answer_is_marked else self.answer
        parts = {"question": self.question, "choices": self.choices, "answer": [answer]}
        parts |= {"solution": self.solution or ["none"], "kept": self.keep}
        used = "; ".join(f"{part}: {' + '.join(names)}" for part, names in parts.items() if names)
        left_out = f"\nColumns left out: {', '.join(self.left_out)}. Add them with --question or --keep."
        return f"Columns used. {used}{left_out if self.left_out else ''}"


class Survey:
    """What each column holds, counted over all rows. Only the columns in `closely` have their values looked into."""

    def __init__(self, rows: Iterable[Row], closely: set[str]) -> None:
        filled: dict[str, int] = {}
        traits: Counter[tuple[str, str]] = Counter()
        for row in rows:
            for name, value in row.items():
                count = filled.setdefault(name, 0)
                if name not in closely:
                    if not count and as_text(value):
                        filled[name] = 1
                elif text := as_text(value):
                    filled[name] = count + 1
                    if not isinstance(value, str) or len(text) > LONGEST_BARE_SOLUTION or "#" in text or "{" in text:
                        for trait in _traits(value, text):
                            traits[name, trait] += 1
        self.names, self._filled, self._traits = list(filled), filled, traits
        listed = (name if count else f"{name} (empty)" for name, count in filled.items())
        self.listing = f"The columns are: {', '.join(listed)}."

    def is_filled(self, name: str) -> bool:
        """Whether any row has a value in the column `name`, or in one of several of that name."""
        return bool(self._filled.get(name) or self._filled.get(f"{name}#1") or self._filled.get(f"{name}#2"))

    def mostly(self, name: str, trait: str) -> bool:
        """Whether most values of the column `name` have this `trait`."""
        return 2 * self._traits[name, trait] > self._filled.get(name, 0)

    def find(self, flag: str, name: str) -> str:
        """Return the one column that `name` means, or ask for it by `flag`."""
        if (normal := normal_name(name)) in self.names:
            return normal
        if twins := [f"{flag} '{twin}'" for twin in self.names if twin.startswith(f"{normal}#")]:
            raise ValueError(f"Several columns are named {normal!r}. Say which, from the left: {' or '.join(twins)}.")
        raise ValueError(f"{flag} {name}: there is no such column. {self.listing}")


def _traits(value: object, text: str) -> list[str]:
    traits = []
    if isinstance(value, dict):
        traits.append("object")
    if not all(isinstance(part, str) for part in value) if isinstance(value, list) else not isinstance(value, str):
        traits.append("not text")
    if "####" in text or "\\boxed" in text or "\\fbox" in text:
        traits += ["marked", "worked"] if len(text) > 40 or "####" in text else ["marked"]
    elif len(text) > LONGEST_BARE_SOLUTION:
        traits.append("sentence")
        if len(text) > LONGEST_BARE_ANSWER and isinstance(value, str) and not stated_roles(text):
            traits.append("prose")
    return traits


def choose_columns(rows: Iterable[Row], options: Options) -> Columns:
    """Decide from all of the flattened `rows`. A column that `options` names is taken as it is."""
    named = map(normal_name, [options.answer or "", *(options.solution or ())])
    twins = (f"{name}#{number}" for name in ANSWERS for number in (1, 2))
    survey = Survey(rows, {*ANSWERS, *SOLUTIONS, *SOLUTION_IN_PARTS, *named, *twins})
    if not survey.names:
        raise ValueError("There are no rows.")

    question = [survey.find("--question", name) for name in options.question or _question(survey)]
    found = [name for name in _choices(survey) if name not in question]
    choices = [survey.find("--choices", name) for name in (found if options.choices is None else options.choices)]
    found = _solution(survey)
    solution = [survey.find("--solution", name) for name in (found if options.solution is None else options.solution)]
    answer = survey.find("--answer", options.answer or _answer(survey, bool(choices), solution))
    if options.choices is None and not choices:
        wrong = [name for name in survey.names if _WRONG_CHOICE.fullmatch(name) and survey.is_filled(name)]
        choices = [answer, *wrong] if wrong else []

    is_marked = survey.mostly(answer, "marked")
    if not solution and options.solution is None and survey.mostly(answer, "worked"):
        solution = [answer]
    elif solution == [answer] and not is_marked:
        solution = []
    if shown := [name for name in question if name in (answer, *solution)]:
        raise ValueError(f"--question {shown[0]} would show the student the answer or the solution.")

    keep = [survey.find("--keep", name) for name in options.keep or ()]
    used = [*question, *choices, answer, *solution, *keep, "data_source"]
    unused = [name for name in survey.names if survey.is_filled(name) and not any(_nest(name, one) for one in used)]
    return Columns(
        question=question,
        choices=choices,
        answer=answer,
        solution=solution,
        keep=keep,
        question_is_named=bool(options.question),
        answer_is_marked=is_marked,
        context=[] if options.question else list(filter(_CONTEXT.fullmatch, unused)),
        media=[name for name in survey.names if _MEDIA.fullmatch(name) and not name.startswith(("has_", "num_"))],
        left_out=[name for name in unused if name.rpartition(".")[0] not in unused],
    )


def _nest(one: str, other: str) -> bool:
    """Whether two columns are the same, or one is a field of the other."""
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _question(survey: Survey) -> list[str]:
    question = next(filter(survey.is_filled, QUESTIONS), None)
    if question is None:
        raise ValueError(f"Cannot tell which column holds the question. Name it with --question. {survey.listing}")
    return [question, "input"] if question == "instruction" and survey.is_filled("input") else [question]


def _choices(survey: Survey) -> list[str]:
    if whole := next(filter(survey.is_filled, CHOICES), None):
        return [whole]
    series: dict[str, list[str]] = {}
    for name in sorted(filter(_CHOICE_COLUMN.fullmatch, survey.names)):
        series.setdefault(name[:-1], []).append(name)
    return next((names for names in series.values() if len(names) > 1 and names[0][-1] in "a01"), [])


def _solution(survey: Survey) -> list[str]:
    if all(map(survey.is_filled, SOLUTION_IN_PARTS)):
        return list(SOLUTION_IN_PARTS)
    return [name for name in SOLUTIONS if survey.is_filled(name) and not survey.mostly(name, "not text")][:1]


def _answer(survey: Survey, has_choices: bool, solution: list[str]) -> str:
    names = (*ANSWERS, *CHOSEN) if has_choices else ANSWERS
    candidates = [name for name in names if survey.is_filled(name) and not survey.mostly(name, "object")]
    column = next(iter([*candidates, *solution[-1:]]), None)
    if column is None:
        raise ValueError(f"Cannot tell which column holds the answer. Name it with --answer. {survey.listing}")
    if not (candidates and has_choices) and survey.mostly(column, "prose" if candidates else "sentence"):
        raise ValueError(
            f"Column {column!r} reads like a worked solution, with no answer boxed or after ####. Name the column of "
            f"final answers with --answer. {survey.listing}"
        )
    return column
