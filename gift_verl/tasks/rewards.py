"""The paper's rewards, 1 or 0 from the last boxed expression. Use with path=pkg://gift_verl.tasks.rewards."""

from typing import Any

from gift_verl.rows import as_text
from gift_verl.tasks.answers import as_number, has_roles, last_boxed, plain, true_roles
from gift_verl.tasks.equivalence import Checkers

_CHECKERS = Checkers()


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: Any = None, time_limit: float = 5.0, **_: Any
) -> dict[str, float]:
    """`solution_str` is verl's name for the response. A check that runs out of time scores 0 and sets `timeout`."""
    verdict = is_right(last_boxed(solution_str), as_text(ground_truth), time_limit)
    return {"score": float(bool(verdict)), "acc": float(bool(verdict)), "timeout": float(verdict is None)}


def is_right(given: str | None, expected: str, time_limit: float) -> bool | None:
    if not given:
        return False
    if roles := true_roles(expected):
        return has_roles(given, roles)
    if plain(given) == plain(expected):
        return True
    if _is_word(given) and _is_word(expected) and plain(given).casefold() == plain(expected).casefold():
        return True
    numbers = [as_number(answer) for answer in (expected, given)]
    if None not in numbers and (numbers[0] == numbers[1] or all(n == n.to_integral() for n in numbers if n)):
        return numbers[0] == numbers[1]
    expected, given = (text if n is None else f"{n:f}" for text, n in zip((expected, given), numbers, strict=True))
    return _CHECKERS.equivalent(expected.strip("$"), given, time_limit)


def _is_word(answer: str) -> bool:
    """Letter case matters in a formula, but not in "Yes"."""
    return len(plain(answer)) > 1 and plain(answer).replace(" ", "").isalpha()
