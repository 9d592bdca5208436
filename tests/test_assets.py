import hashlib
import json
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_provenance_lists_every_asset_with_its_hash():
    listed = json.loads((ROOT / "assets" / "provenance.json").read_text())
    files = [file for file in (ROOT / "assets").iterdir() if file.name != "provenance.json"]
    hashes = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    assert {name: entry["sha256"] for name, entry in listed.items()} == hashes


def test_the_compatibility_page_names_tests_that_exist():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "compatibility.md").read_text()))
    defined = {
        name for file in ROOT.glob("tests/*/test_*.py") for name in re.findall(r"def (test_\w+)", file.read_text())
    }
    assert named and named <= defined
