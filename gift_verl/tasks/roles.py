"""Knights-and-Knaves answers: who has which role."""

import re

_ROLE = re.compile(r"\b(knight|knave)s?\b")
_MARKUP = re.compile(r"\\(?:begin|end)\{\w+\*?\}(?:\{[lcr|]+\})?|\\[a-z]+|\\.|[{}\[\]\"*$~]")
_NUMBERING = re.compile(r"\(\d+\)|(?<!\w )\b\d+[.)]")
_LINK = re.compile(r"(?:\b(?:is|are|must be)\b|['\u2019]s\b|[:=>(&\u2192\u2013\u2014-])(?:\W+(?:a|the|both|all))?\W*$")
_BETWEEN_NAMES = re.compile(r"[,;.:&\n]|\b(?:and|but|while|so|thus|hence|therefore|(?:the |final )*answer(?: is)?)\b")
_DOUBT = re.compile(r"\b(?:not|or|if|maybe)\b|n['\u2019]t\b")


def stated_roles(answer: str) -> set[tuple[str, str]]:
    """Return the (name, role) pairs that `answer` states, in lower case. It is empty for any other kind of answer.

    "Ann is a knight", "(1) Ann: knight" and "Ann and Bo are knights" are all understood.
    """
    answer = answer.casefold()
    if "knight" not in answer and "knave" not in answer:
        return set()
    text = _NUMBERING.sub(",", _MARKUP.sub(" ", answer.replace("\\\\", ",")))
    *clauses, rest = _ROLE.split(text)
    subjects, roles = clauses[::2], clauses[1::2]
    is_phrase = len(subjects) == 1 and not _LINK.search(subjects[0])  # such as "the white knight"
    if is_phrase or _DOUBT.search(text) or re.search(r"\w", rest):
        return set()
    pairs = set()
    for subject, role in zip(subjects, roles, strict=True):
        names = {" ".join(re.findall(r"\w+", name)) for name in _BETWEEN_NAMES.split(_LINK.sub("", subject))} - {""}
        if not names:
            return set()
        pairs |= {(name, role) for name in names}
    return pairs
