"""Separating a value from its unit, so that 5 cm is 5 but is not 5 m."""

import re

from gift_verl.tasks.answers import plain

PERCENT = "%"

_SPELLINGS = {
    PERCENT: "percent",
    "°": "deg degree",
    "°c": "celsius",
    "°f": "fahrenheit",
    "rad": "radian",
    "mm": "millimeter millimetre",
    "cm": "centimeter centimetre",
    "m": "meter metre",
    "km": "kilometer kilometre",
    "in": "inch inche",
    "ft": "foot feet",
    "yd": "yard",
    "mi": "mile",
    "mg": "milligram",
    "g": "gram",
    "kg": "kilogram",
    "lb": "pound",
    "oz": "ounce",
    "ml": "milliliter millilitre",
    "l": "liter litre",
    "s": "sec second",
    "min": "minute",
    "h": "hr hour",
    "day": "",
    "am": "",
    "pm": "",
    "mi / h": "mph",
    "km / h": "kph",
    "/": "per",
    "2": "sq square squared",
    "3": "cubic cubed",
}
_SYMBOLS = {name: symbol for symbol, names in _SPELLINGS.items() for name in (symbol, *names.split())}
_SHORT_UNITS = "|".join(name for name in _SYMBOLS if name.isalpha() and len(name) in (2, 3))
# These change the value or hedge it, or are constants and variables set upright.
_NO_UNIT = re.compile(
    r"\b(?:or|and|not|no|if|more|less|fewer|least|most|above|below|over|under|plus|minus|times|half|halves|thirds?"
    r"|quarters?|factorial|pi|dozens?|(?:ten|hundred|thousand|[mb]illion|trillion)(?:th)?s?|[eikxyz])\b"
    r"|^(?:squared|cubed)$"
)
_IN_TEXT = r"\\(?:text(?:rm|normal)?|mathrm|mbox) ?\{[^{}\d]*(?:\^\{?-?\d\}?)?\}"
# A bare single letter is a variable, as in 2h. A bare word is a unit after a space, or if it is a known one.
_BARE = rf"(?:(?<=[\d}}] )[A-Za-z]{{4,}}|(?<![A-Za-z\\])(?:{_SHORT_UNITS}|[AP]M|[apAP]\.[mM]|m(?=/s))s?\b)"
_DEGREE = r"\^ ?\\circ|\^\{\\circ\}|°|\\degree"
_MEGA = re.compile(r"\bM(?=(?:[AJNVWm]|Wh|Pa|Hz|eV)\b)")  # the one prefix whose small letter is another prefix
_UNIT = re.compile(
    rf"(?<=[^-+*/=^_,( ]) ?((?:{_IN_TEXT}|{_BARE}|\\?%|(?:{_DEGREE})(?: ?[CF]\b)?)"
    rf"(?:{_IN_TEXT}|\^\{{?-?\d\}}?|\\cdot|[ /²³]|(?<![A-Za-z])[A-Za-z]+)*)$"
)
_BASE = re.compile(r"\(?(\d[\dA-F.]*|[A-F][\dA-F]+)\)? ?_ ?\{?(\d+)\}?")
_CURRENCIES = [
    re.compile(spellings, re.IGNORECASE)
    for spellings in (
        r"\\\$|^[^$]*\$[^$]*$|\bdollars?\b",  # a pair of dollar signs only marks a formula
        r"€|\beuros?\b",
        r"£",
        r"\bcents?\b",
    )
]
_LONGEST = 200  # of an answer with a unit; the search is quadratic


def split_unit(answer: str) -> tuple[str, str]:
    """Return the value of `answer` and its unit in one spelling, which is empty if it has none.

    The base of a numeral such as 101_2 counts as its unit.
    """
    if len(answer) > _LONGEST:
        return answer, ""
    if based := _BASE.fullmatch(plain(answer)):
        return based[1], f"base {based[2]}"
    for text in (answer, plain(answer)):  # the second is for \text{5 cm}
        found = _UNIT.search(text)
        if found and re.search(r"\d|\\pi", text[: found.start()]):
            unit = _MEGA.sub("mega", plain(re.sub(_DEGREE, "°", found[1]))).casefold().replace(".", "")
            if not _NO_UNIT.search(unit):
                return text[: found.start()], _one_spelling(unit)
    return answer, ""


def currencies_differ(first: str, second: str) -> bool:
    """Whether two answers each name a currency, and share none. Its sign may stand anywhere, unlike other units."""
    one, other = ({name for name in _CURRENCIES if name.search(answer)} for answer in (first, second))
    return bool(one and other) and one.isdisjoint(other)


def _one_spelling(unit: str) -> str:
    words = re.findall(r"°[cf]?\b|[a-z]+|-?\d|[%/°]", unit.replace("²", "2").replace("³", "3").replace("\\cdot", " "))
    singular = (word.removesuffix("s") if len(word) > 2 else word for word in words)
    symbols = [_SYMBOLS.get(word, word) for word in singular]
    if symbols and symbols[0].isdigit():  # square cm is cm^2
        symbols = [*symbols[1:], symbols[0]]
    return re.sub(r"° °?", "°", " ".join(symbols))
