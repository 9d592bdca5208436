"""Whether two formulas are equivalent, by math-verify. Run as a program, it answers the requests of `Checkers`.

math-verify rounds to six decimal places and takes a tiny difference for none. So decimals are made exact before it
sees them, and it is asked for as many digits as the numbers in the formulas call for.
"""

import json
import logging
import re
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import sympy
from math_verify import LatexExtractionConfig, parse, verify

from gift_verl.tasks.numerals import ROUNDED_PLACES, as_number, rounded_places

_DIGITS, _MOST_DIGITS = 30, 10_000
# Units are dealt with before this. math-verify would drop the h of 2h as one.
_LATEX = LatexExtractionConfig(normalization_config=replace(LatexExtractionConfig().normalization_config, units=False))
_SCIENTIFIC = re.compile(r"(\d*\.?\d+)[eE]\+?(-?\d+)")
_EULERS_NUMBER = re.compile(r"(?<![A-Za-z])e(?![A-Za-z])|\\exp")
_DECIMAL = re.compile(r"(?<![\d.])\d*\.\d+(?![\d.]| ?\\(?:overline|bar|dot))")
_REPEATING = re.compile(r"(\d*)\.(\d*) ?\\(?:overline|bar)\{(\d+)\}")
_GREEK = r"\\(?i:delta|theta|lambda|sigma|phi|psi|omega)(?![A-Za-z])"
_VARIABLE_OR_COMMAND = re.compile(rf"({_GREEK}|[A-Za-z])|\\(?:text\w*|math\w+|begin|end)\{{[^{{}}]*\}}|\\[A-Za-z]+")
_SPARE_LETTERS = "qwzkjuvyhpbfmrsa"  # which mean nothing special to the parser


def equivalent(given: str, expected: str) -> bool:
    """Whether the LaTeX formulas `given` and `expected` mean the same."""
    texts = [given, expected]
    if not any(_EULERS_NUMBER.search(_SCIENTIFIC.sub("", text)) for text in texts):  # else 2e-1 is 2e minus 1
        texts = [_SCIENTIFIC.sub(lambda found: f"{Decimal(found[0]):f}", text) for text in texts]
    texts = [_exact(text) for text in _with_capitals_renamed(texts)]
    rounded = [rounded_places(Decimal(decimal)) or 0 for text in texts for decimal in _DECIMAL.findall(text)]

    given_forms, expected_forms = (
        parse(f"\\boxed{{{text}}}", [_LATEX], extraction_mode="first_match", parsing_timeout=None) for text in texts
    )
    formulas = [form for form in (*given_forms, *expected_forms) if not isinstance(form, str)]
    if len(formulas) == 2 and formulas[0] == formulas[1]:
        return True
    if len(formulas) == 2 and not rounded and _differ_in_size(*formulas):
        return False
    return verify(
        expected_forms,
        given_forms,
        float_rounding=min(rounded, default=ROUNDED_PLACES),
        numeric_precision=_digits_needed(formulas),
        timeout_seconds=None,
    )


def _with_capitals_renamed(texts: list[str]) -> list[str]:
    """math-verify ignores letter case. Where a formula has both M and m, another letter takes the place of M."""
    variables = [set(_VARIABLE_OR_COMMAND.findall(text)) for text in texts]
    capitals = sorted({name for names in variables for name in names if name != name.lower() and name.lower() in names})
    taken = {name.lower() for names in variables for name in names}
    new_names = dict(zip(capitals, (letter for letter in _SPARE_LETTERS if letter not in taken), strict=False))

    def renamed(found: re.Match[str]) -> str:
        return f" {new_names[found[0]]}" if found[0] in new_names else found[0]

    return [_VARIABLE_OR_COMMAND.sub(renamed, text) for text in texts]


def _exact(text: str) -> str:
    """Write each decimal as an exact number, unless it has enough digits to be a rounded one."""

    def repeating(found: re.Match[str]) -> str:
        whole, fixed, period = found.groups()
        above = int(whole + fixed + period) - int(whole + fixed or 0)
        return f"\\frac{{{above}}}{{{'9' * len(period)}{'0' * len(fixed)}}}"

    def exact(found: re.Match[str]) -> str:
        if rounded_places(Decimal(found[0])):
            return found[0]
        whole, places = found[0].split(".")
        return f"{{{(whole + places).lstrip('0') or 0} \\cdot 10^{{-{len(places)}}}}}"

    number = None if "e" in text else as_number(text)
    if isinstance(number, Decimal):  # this drops the commas of 1,000 and the zero of 025
        text = f"{number:f}"
    return _DECIMAL.sub(exact, _REPEATING.sub(repeating, text))


def _value(formula: sympy.Basic) -> sympy.Expr | None:
    """The value of a constant. It is None for any other formula, and for a sum whose terms may cancel."""
    with suppress(Exception):  # sympy raises errors of many kinds on what it cannot evaluate
        if formula.is_number and not formula.has(sympy.Sum, sympy.Product, sympy.Integral, sympy.Limit):
            value = formula.evalf(_DIGITS, strict=True)
            return value if value.is_finite and abs(value).is_Number else None
    return None


def _differ_in_size(first: sympy.Basic, second: sympy.Basic) -> bool:
    one, other = _value(first), _value(second)
    return one is not None and other is not None and bool(abs(one - other) * 10 ** (_DIGITS - 10) > abs(one))


def _digits_needed(formulas: list[sympy.Basic]) -> int:
    """Enough digits to see the smallest constant of `formulas` beside the largest."""
    entries = (entry for formula in formulas for entry in (formula if hasattr(formula, "shape") else [formula]))
    values = (_value(part) for entry in entries for part in sympy.preorder_traversal(entry))
    orders = [abs(float(sympy.log(abs(value)))) / 2.3 for value in values if value]
    return _DIGITS + int(min(2 * max(orders, default=0), _MOST_DIGITS))


def _serve() -> None:
    logging.disable()  # math-verify warns that its own time limit is off
    replies, sys.stdout = sys.stdout, sys.stderr
    equivalent("x/2", "0.5x")  # the first call builds the parser
    for line in sys.stdin:
        given, expected, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_REAL, seconds)  # no handler is set, so the kernel ends the process
        verdict = False
        with suppress(Exception):  # a response can box anything, and what cannot be read is wrong
            verdict = equivalent(given, expected)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(bool(verdict)), file=replies, flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve()
