"""Renders the self-contained pages. Every value is escaped, so users' text stays text."""

from pathlib import Path

import jinja2

from gift_verl.files import written_whole
from gift_verl.outputs import PAGE, require_replaceable

# These stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")

_FILES = jinja2.PackageLoader("gift_verl.report")
_TEMPLATES = jinja2.Environment(
    loader=_FILES, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
# For a library's files, whose braces are not Jinja's.
_TEMPLATES.globals["verbatim"] = lambda name: _FILES.get_source(_TEMPLATES, name)[0]
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def write_page(template: str, out: Path, **values: object) -> None:
    """Fill the file `template` of `templates/` with `values`, and write it to `out`."""
    require_replaceable(out, PAGE)
    with written_whole(out) as partial:
        partial.write_text(_TEMPLATES.get_template(template).render(values), encoding="utf-8", errors="replace")
    print(f"Wrote {out}")
