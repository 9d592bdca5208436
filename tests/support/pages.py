"""Reads a page without a browser."""

import json
from html.parser import HTMLParser

MARKUP = "</script><img src=x onerror='window.hacked=1'><b>$x^2$ {{ 7 * 7 }} %{x}"


class Page(HTMLParser):
    """`text` is what a reader sees before any script runs, and `data` is what the script is given."""

    def __init__(self, file):
        super().__init__()
        self.tags, self._pieces, self._inside = set(), [], None
        self.feed(file.read_text(encoding="utf-8"))
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._inside = dict(attributes).get("type", tag)
        self._pieces.append("" if tag == "wbr" else " ")

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside == "application/json":
            self.data = json.loads(data)
        elif self._inside not in ("script", "style"):
            self._pieces.append(data)
