"""Finding a final answer in text, and writing it plainly."""

import json
import re
from collections.abc import Iterator, Sequence

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]", re.DOTALL)
_WRAPPER = re.compile(r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:bf|rm)|mbox)\s*\{([^{}]*)\}")
_WIDE_SPACE = re.compile(r"(?<!\\)\\ |\\q?quad|~")
_UNSEEN = re.compile(r"(?<!\\)\\[,;:!()]|\\(?:left|right|displaystyle)(?![a-z])|\\?\$|[€£]|^\\approx")
# Full-width forms, as East Asian keyboards type them. NFKC would also turn a superscript into a plain digit.
_AS_ASCII = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)} | {ord("\N{MINUS SIGN}"): "-"}
_ANY_OF = '{"any_of": '


def boxes(text: str) -> Iterator[tuple[int, int, str | None]]:
    """Yield the start, the end and the content of each box in `text`, last first. An unclosed box has no content."""
    for box in reversed(list(_BOX.finditer(text))):
        depth = 1
        for mark in _BRACE_OR_ESCAPE.finditer(text, box.end()):
            depth += {"{": 1, "}": -1}.get(mark[0], 0)
            if depth == 0:
                yield box.start(), mark.end(), text[box.end() : mark.start()].strip()
                break
        else:
            yield box.start(), len(text), None


def last_boxed(text: str) -> str | None:
    """Return the content of the last box in `text`. It is None if there is no box, or if the box is never closed."""
    return next((content for _, _, content in boxes(text)), None)


def without_spacing(answer: str) -> str:
    """Remove spacing commands, currency signs and a final full stop from `answer`."""
    answer = answer.translate(_AS_ASCII).replace("{,}", ",").replace("\\varnothing", "\\emptyset")
    return " ".join(_UNSEEN.sub("", _WIDE_SPACE.sub(" ", answer)).split()).rstrip(". ")


def plain(answer: str) -> str:
    """Remove from `answer` all that only changes how it is typeset."""
    return without_spacing(_WRAPPER.sub(r"\1", _WRAPPER.sub(r"\1", answer)))


def any_of(answers: Sequence[str]) -> str:
    """Write a ground truth that each of `answers` satisfies."""
    return json.dumps({"any_of": list(answers)}, ensure_ascii=False)


def accepted_answers(ground_truth: str) -> list[str]:
    """Read back what `any_of` wrote. Any other `ground_truth` is the one accepted answer."""
    return list(map(str, json.loads(ground_truth)["any_of"])) if ground_truth.startswith(_ANY_OF) else [ground_truth]
