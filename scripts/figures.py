"""Redraws the figures in assets/ from metrics/, and lists each file with its command and SHA-256."""

import hashlib
import json
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from gift_verl.report.pages import COLOURS

ASSETS, THIS = Path("assets"), "python scripts/figures.py"
STYLE = {"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 11, "legend.frameon": False}
MADE_OTHERWISE = {"method.svg": "written as SVG source", "token_view.png": "python scripts/token_view_picture.py"}


def metrics(name: str) -> dict:
    return json.loads(Path(f"metrics/{name}.json").read_text())


def schedule(left, right) -> None:
    trace = metrics("schedule_trace")["trace"]
    left.plot(trace["step"], trace["coverage"], color=COLOURS[0], label="coverage")
    left.plot(trace["step"], trace["selected_ratio"], ".", color=COLOURS[1], markersize=4, label="selected share")
    left.set(xlabel="step", title="Coverage", xticks=[1, 10, 44, 78, 96])
    left.legend()
    right.bar(trace["step"], trace["teacher_tokens"], width=1, color=COLOURS[0])
    right.set(xlabel="step", title="Tokens that the teacher read", xticks=[1, 10, 44, 78, 96])


def study(left, right) -> None:
    variants = metrics("study")["variants"]
    for place, ((name, result), colour) in enumerate(zip(variants.items(), COLOURS[3::-1], strict=True)):
        reward = np.array(result["training_reward"])
        steps = np.arange(1, reward.shape[1] + 1)
        left.plot(steps, reward.mean(0), color=colour, label=name)
        left.fill_between(steps, reward.min(0), reward.max(0), color=colour, alpha=0.1, linewidth=0)
        right.plot([place] * len(reward), result["held_out_accuracy"], "o", color=colour, alpha=0.7)
        right.hlines(result["mean"], place - 0.25, place + 0.25, color=colour)
    left.set(xlabel="step", title="Training reward: mean and range of 3 seeds", ylim=(0, 1), xticks=steps[1::2])
    left.legend(loc="upper left")
    right.set(title="Held-out accuracy at the end: seeds and mean", ylim=(0, 1))
    right.set_xticks(range(len(variants)), list(variants))


def main() -> None:
    commands = dict(MADE_OTHERWISE)
    with matplotlib.rc_context(STYLE):
        for draw in (schedule, study):
            figure = Figure(figsize=(10, 3.2), layout="constrained")
            draw(*figure.subplots(1, 2))
            figure.savefig(ASSETS / f"{draw.__name__}.png", dpi=120)
            commands[f"{draw.__name__}.png"] = THIS
    listing = {
        name: {"command": command, "sha256": hashlib.sha256((ASSETS / name).read_bytes()).hexdigest()}
        for name, command in sorted(commands.items())
    }
    (ASSETS / "provenance.json").write_text(json.dumps(listing, indent=1) + "\n")


if __name__ == "__main__":
    main()
