"""The rules by which an answer is right. Only what is a formula is handed on to algebra."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction

from gift_verl.tasks.answers import plain, without_spacing
from gift_verl.tasks.numerals import as_number, same_number
from gift_verl.tasks.roles import stated_roles
from gift_verl.tasks.units import PERCENT, currencies_differ, split_unit

# Takes the given and the expected formula. None means that it could not tell.
Algebra = Callable[[str, str], bool | None]

_MOST_PARTS = 50  # of a list that is matched part by part, which is quadratic
_MIXED_NUMBER = re.compile(r"(?<![^-(\[{,= ])(\d+) (\d+)/(\d+)(?![\d/.])")  # 2 1/2, which algebra would misread
_NAMED = re.compile(r"[A-Za-z] ?= ?([^=]+)")
_CHOICE = re.compile(r"\(?([A-J])(?:\) ?|[.:] )(?![-+*/^=])(?!.*\b[A-J]\b)(.*)")
_BETWEEN_PARTS = re.compile(r"(?:[,;] ?)?\b(?:and|or)\b|;|,(?!\d{3}\b)")
# Times, dates and ranges. Algebra would divide or subtract their digits.
_DIGIT_GROUPS = re.compile(r"\d{1,2}(?::[0-5]\d)+|\d+(?:-\d+)+|\d+/\d+/\d+|\d+(?:\.\d+){2,}")
_OPERATOR = re.compile(r"[+*/^=<>|_:\u00b2\u00b3\u00d7\u0370-\u03ff\u2200-\u22ff]|\\[a-zA-Z]|\d!|(?<![A-Za-z]{2})-|-\W")
_PRODUCT = re.compile(r"[\d.]+ ?(?:[a-z] ?){1,4}|[a-df-hj-np-z] ?[a-df-hj-np-z]|[xyz]{3}")  # 2ab and xy, but not "no"
_GENOTYPE = re.compile(r"(?!ii|xx)(?:([a-z])\1)+", re.IGNORECASE)  # Aa and AaBb, but no Roman numeral
_WORD = re.compile(r"[^\W\d]\w")


def _no_algebra(given: str, expected: str) -> None:
    return None


def is_right(given: str, expected: str, algebra: Algebra = _no_algebra) -> bool | None:
    """Whether the answer `given` says what `expected` does. None means that `algebra` was needed and could not tell."""
    if roles := stated_roles(expected):
        return stated_roles(given) == roles
    if currencies_differ(given, expected):
        return False
    given, expected = (_MIXED_NUMBER.sub(r"\1\\frac{\2}{\3}", without_spacing(text)) for text in (given, expected))
    if _squeezed(given) == _squeezed(expected):
        return True
    if ("=" in given) != ("=" in expected):  # x = 4 answers 4
        given, expected = (named[1] if (named := _NAMED.fullmatch(text)) else text for text in (given, expected))
    if choice := _CHOICE.fullmatch(plain(given)):  # (B) 7 answers both B and 7
        letter = plain(expected).strip("()")
        if len(letter) == 1 and letter.isalpha():
            return choice[1] == letter.upper()
        if not _CHOICE.fullmatch(plain(expected)):
            given = choice[2]

    given_parts, expected_parts = _parts(given), _parts(expected)
    if 1 < len(given_parts) == len(expected_parts) <= _MOST_PARTS:
        verdict = _same_parts(given_parts, expected_parts)
        return algebra(given, expected) if verdict is None else verdict
    return _same_quantity(given, expected, algebra)


def one_value(answers: Sequence[str]) -> bool:
    """Whether `answers` are different spellings of one value, such as 0.5 and 1/2."""
    return len(set(answers)) > 1 and all(is_right(answer, answers[0]) for answer in answers[1:])


def _squeezed(answer: str) -> str:
    """Spaces matter only between digits."""
    return re.sub(r"(?<!\d) | (?!\d)", "", plain(answer))


def _parts(answer: str) -> list[str]:
    """Split a list such as "2, 3" or "\\{2, 3\\}". A tuple or an interval stays whole, since its order matters."""
    text = plain(answer).removeprefix("\\{").removesuffix("\\}")
    parts = [part.strip() for part in _BETWEEN_PARTS.split(text)]
    is_balanced = all(sum(map(part.count, "([{")) == sum(map(part.count, ")]}")) for part in parts)
    return parts if is_balanced and all(parts) else [answer]


def _same_parts(given: list[str], expected: list[str]) -> bool | None:
    """Match two lists in any order. None means that this takes algebra."""
    unmatched = list(given)
    for part in expected:
        verdicts = [_same_quantity(other, part, _no_algebra) for other in unmatched]
        if True not in verdicts:
            return None if None in verdicts else False
        del unmatched[verdicts.index(True)]
    return True


def _same_quantity(given: str, expected: str, algebra: Algebra) -> bool | None:
    """One side may leave its unit out, but two units must be the same."""
    (given_value, given_unit), (expected_value, expected_unit) = split_unit(given), split_unit(expected)
    if given_unit and expected_unit and given_unit != expected_unit:
        return False
    verdict = _same_value(given_value, expected_value, algebra)
    if verdict or {given_unit, expected_unit} != {PERCENT, ""}:
        return verdict
    if given_unit:  # 25% is also 0.25
        return _same_value(_hundredth(given_value), expected_value, algebra) or verdict
    return _same_value(given_value, _hundredth(expected_value), algebra) or verdict


def _hundredth(value: str) -> str:
    number = as_number(plain(value))
    if number is None:
        return f"\\frac{{{value}}}{{100}}"
    return str(number / 100) if isinstance(number, Fraction) else f"{number.scaleb(-2):f}"


def _same_value(given: str, expected: str, algebra: Algebra) -> bool | None:
    texts = plain(given), plain(expected)
    if _squeezed(given) == _squeezed(expected):
        return True
    first, second = (as_number(re.sub(r"^\(([^,]*)\)$", r"\1", text)) for text in texts)
    if first is not None and second is not None:
        return same_number(first, second)
    if any(map(_DIGIT_GROUPS.fullmatch, texts)):
        return _digit_groups(texts[0]) == _digit_groups(texts[1])
    if all(map(_GENOTYPE.fullmatch, texts)):
        return texts[0] == texts[1]
    if _are_text(*texts):
        return _spelling(texts[0]) == _spelling(texts[1])
    return algebra(given, expected)


def _digit_groups(text: str) -> str:
    """03:30 is 3:30, and the ratio 16:25 is the fraction 16/25."""
    ratio = re.sub(r"^\\[dt]?frac\{(\d+)\}\{(\d+)\}$|^(\d+)/(\d+)$", r"\1\3:\2\4", text.replace(" ", ""))
    return re.sub(r"(?<!\d)0+(?=\d)", "", ratio)


def _are_text(*texts: str) -> bool:
    """Words, names and codes, which algebra would read as products whose letters can be swapped."""
    if any(map(_OPERATOR.search, texts)) or all(map(_PRODUCT.fullmatch, texts)):
        return False
    return any(map(_WORD.search, texts)) or not any(re.search(r"[(\[{]", text) for text in texts)


def _spelling(text: str) -> list[str]:
    """The numbers and the other characters of `text`, without letter case, spaces or punctuation."""
    return re.findall(r"-?\d*\.?\d+|[^ ,.()\"'!-]", text.casefold())
