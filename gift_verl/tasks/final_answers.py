"""A row's ground truth, from a cell that holds a value, a list, or a worked solution."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from gift_verl.tasks.answers import any_of, boxes, plain
from gift_verl.tasks.marking import is_right, one_value
from gift_verl.tasks.numerals import as_number
from gift_verl.tasks.options import Options
from gift_verl.tasks.questions import cell_text
from gift_verl.tasks.thinking import CLOSE

_AFTER_HASHES = re.compile(r"####[ \t]*([^\s#].*)(?:\n(.*))?\Z")  # on the last line or the last but one
_ALSO = re.compile(r"\W*(?:,|\band\b|\bor\b)\W*(?:[a-zA-Z](?:_\{?\d\}?)? ?=\W*)?")
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"}
_TABLE_GAPS = {"N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N"}  # NA and None can be answers
_GROUPED = re.compile(r"([^\w.,(\[{]*)(\d+(?:[. ]\d{3})*(?:,\d+)?)((?:[eE][-+]?\d+)?[^\d.,]*)")
_ACCOUNTING_MINUS = re.compile(r"\(\d+(?:,\d{3})*\.\d+\)|\(\d+\)|[\d.,]+-")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def written_out(value: object) -> object:
    """Read a `value` such as "['a', 'b']", which is how a table holds a list or an object. Others stay as they are."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(
                re.sub(r"(['\"])\s+(?=['\"][^,\]])", r"\1, ", value.strip())
            )  # numpy writes no commas
    return value


def value_text(value: object) -> str:
    """Return `value` as text, in which a float is 27 or 0.00001, not 27.0 or 1e-05."""
    if isinstance(value, float) and value == value:
        return format(Decimal(repr(value)).normalize(), "f")
    return cell_text(value)


@dataclass(frozen=True)
class AnswerReader:
    column: str
    is_marked: bool  # the column holds worked solutions
    delimiter: str | None  # of the CSV or TSV file that it is from
    options: Options

    def __call__(self, value: object) -> str:
        """Return the ground truth in a cell's `value`, which is empty if there is none."""
        if self.delimiter and isinstance(value, str) and value.startswith(("['", '["')):
            value = written_out(value)
        if isinstance(value, list):
            return self._of_list(value)
        text = value_text(value)
        if marked := ("####" in text or "box" in text) and self._marked(text):
            return marked
        if self.is_marked or self.is_gap(text):
            return ""
        if self.delimiter and self.options.decimal != "point" and _ACCOUNTING_MINUS.fullmatch(text):
            raise ValueError(
                f"The answer {text} may be a spreadsheet's negative number. Write it with a minus in front, or pass "
                "--decimal point to keep answers as they are."
            )
        return self._with_decimal_point(text) if isinstance(value, str) and ("," in text or "." in text) else text

    def is_gap(self, text: str) -> bool:
        """Whether `text` is what a spreadsheet or a database writes for a missing value."""
        return text in _SPREADSHEET_ERRORS or (self.delimiter is not None and text in _TABLE_GAPS)

    def _of_list(self, values: list[object]) -> str:
        reading = self.options.answer_list
        if reading == "json":
            return json.dumps(values, ensure_ascii=False, default=str) if values else ""
        if self.is_marked:  # the steps of a solution
            return self(cell_text(values))
        items = list(filter(None, map(self, values)))
        if len(items) < 2 or (reading is None and one_value(items)):
            return items[0] if items else ""
        if reading == "any":
            return any_of(items)
        are_numbers = all(as_number(plain(item)) is not None for item in items)
        if reading == "all" or (are_numbers and self.column != "answers"):
            return ", ".join(items)
        raise ValueError(
            f"The answer is a list, {values!r:.80}. Pass --answer-list all if a response must give every item, "
            "--answer-list any if one is enough, or --answer-list json to keep the list for a reward of your own."
        )

    def _marked(self, text: str) -> str:
        """The answer after #### or in boxes, whichever comes later."""
        text = text.rpartition(CLOSE)[2] if "box" in text.rpartition(CLOSE)[2] else text
        found = [(start, end, content) for start, end, content in boxes(text) if content != ""][::-1]
        hashes = _AFTER_HASHES.search(text)
        if hashes and (not found or hashes.start() > found[-1][0]):
            answer, next_line = hashes[1].strip(), hashes[2]
            if next_line is None or answer in next_line or as_number(answer) is not None:  # and so it is no heading
                return answer
        if not found or found[-1][2] is None:
            return ""
        distinct: list[str] = []
        for _, _, content in found:
            if content and content not in distinct and not any(is_right(content, other) for other in distinct):
                distinct.append(content)
        if len(distinct) == 1 or self.options.boxes == "last":
            return found[-1][2]
        between = (plain(text[end:start]) for (_, end, _), (start, _, _) in pairwise(found))
        if self.options.boxes == "all" or all(map(_ALSO.fullmatch, between)):
            return ", ".join(distinct)
        raise ValueError(
            f"The solution boxes different values, {distinct!r:.80}. Pass --boxes last if the last is the answer, or "
            "--boxes all if they are its parts."
        )

    def _with_decimal_point(self, text: str) -> str:
        number = _GROUPED.fullmatch(text) if self.options.decimal != "point" else None
        if number is None:
            return text
        before, digits, after = number.groups()
        if self.options.decimal == "comma":
            return before + digits.replace(".", "").replace(" ", "").replace(",", ".") + after
        if _THOUSANDS.fullmatch(digits):  # spreadsheets with a decimal comma do not put commas between cells
            is_ambiguous = self.delimiter == ";" or ("," in digits and self.delimiter not in (None, ","))
        else:
            is_ambiguous = "," in digits and self.delimiter is not None
        if is_ambiguous:
            raise ValueError(
                f"The answer {text} depends on the decimal mark. Pass --decimal comma if 2,5 means two and a half, or "
                "--decimal point to keep answers as they are."
            )
        return text
