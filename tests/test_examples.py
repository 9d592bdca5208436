"""examples/own_algorithm.py is tested by its gradients, in tests/algorithms."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_plain_loop_learns_and_the_teacher_leaves(capsys):
    runpy.run_path(ROOT / "examples" / "plain_loop.py")
    first, *_, last = re.findall(r"reward ([\d.]+), taught (\d+)%", capsys.readouterr().out)
    assert float(first[0]) < 0.3 and float(last[0]) > 0.9 and (first[1], last[1]) == ("100", "0")


def test_the_example_in_the_manual(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "method.md").read_text(), re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out == "0.5\n"
