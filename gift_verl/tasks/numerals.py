"""Reading a written number exactly, and telling whether two are the same."""

import re
from decimal import Decimal
from fractions import Fraction

Number = Decimal | Fraction  # a Decimal remembers how many digits were written

# 0.333333 stands for 1/3. Neither 0.333 nor 0.000001 stands for anything but itself.
ROUNDED_PLACES, ROUNDED_DIGITS = 6, 4
# A program that prints a float writes this many digits, of which those after the seventh may be noise.
FLOAT_DIGITS, FLOAT_ERROR = 15, Fraction(1, 10**7)

_DECIMAL = re.compile(r"[-+]?(?:(?:[1-9]\d{0,2}(?:[, ]\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,4})?")
_POWER_OF_TEN = re.compile(r" ?(?:\\times|\\cdot|[x*\u00d7]) ?10 ?\^ ?(?:\{ ?([-+]?\d+) ?\}|([-+]?\d+))$")
_FRACTION = re.compile(r"(-?) ?(?:\\[dt]?frac\{(-?\d{1,99})\}\{(\d{1,99})\}|(\d{1,99}) ?/ ?(\d{1,99}))")
_SCALES = {"thousand": "e3", "million": "e6", "billion": "e9", "trillion": "e12"}


def as_number(text: str) -> Number | None:
    """Read plain `text` such as 27.0, 025, 1,000, 4.5e33, 4.5 \\times 10^{33}, 5 million or 1/3, and else give None."""
    decimal = _POWER_OF_TEN.sub(r"e\1\2", text) if "^" in text else text
    digits, _, last_word = decimal.rpartition(" ")
    if scale := _SCALES.get(last_word.lower()):
        decimal = digits + scale
    if _DECIMAL.fullmatch(decimal):
        return Decimal(decimal.replace(",", "").replace(" ", ""))
    if fraction := _FRACTION.fullmatch(text):
        above, below = int(fraction[2] or fraction[4]), int(fraction[3] or fraction[5])
        return Fraction(-above if fraction[1] else above, below) if below else None
    return None


def rounded_places(number: Number) -> int | None:
    """Return the decimal places of `number` if it has enough digits to stand for a longer value, and else None."""
    if isinstance(number, Fraction):
        return None
    _, digits, exponent = number.as_tuple()
    significant = len("".join(map(str, digits)).rstrip("0"))
    return -int(exponent) if -int(exponent) >= ROUNDED_PLACES and significant >= ROUNDED_DIGITS else None


def same_number(first: Number, second: Number) -> bool:
    """Whether `first` and `second` are equal, or one is the other rounded to enough digits."""
    gap = abs(Fraction(first) - Fraction(second))
    return gap <= max(_tolerance(first), _tolerance(second))


def _tolerance(number: Number) -> Fraction:
    places = rounded_places(number)
    if places is None or isinstance(number, Fraction):
        return Fraction(0)
    if len(number.as_tuple().digits) >= FLOAT_DIGITS:
        return min(abs(Fraction(number)) * FLOAT_ERROR, Fraction(1, 10 ** (ROUNDED_PLACES - 1)))
    return Fraction(1, 2 * 10**places)
