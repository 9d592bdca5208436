"""One readable line for each step, and a summary."""

from rich.console import Console

from gift_verl.report.log import Line, RunLog, validation_accuracy

COLUMNS = (
    ("coverage", "actor/gift/coverage", "{:.2f}"),
    ("reward", "critic/score/mean", "{:.2f}"),
    ("length", "response_length/mean", "{:5.1f}"),
    ("cut off", "actor/gift/cut_off_ratio", "{:4.0%}"),
    ("taught", "actor/gift/selected_ratio", "{:4.0%}"),
    ("KL", "actor/gift/kl", "{:.3f}"),
    ("time", "timing_s/step", "{:.0f} s"),
)


def show_step(console: Console, line: Line) -> None:
    data = line["data"]
    parts = [f"{label} {form.format(data[key])}" for label, key, form in COLUMNS if data.get(key) is not None]
    if (accuracy := validation_accuracy(data)) is not None:
        parts.append(f"held-out accuracy {accuracy:.1%}")
    console.print("  ".join([f"step {line['step']:3}", *parts]))


def summary(log: RunLog) -> str:
    scores = [(n, score) for n, step in log.steps().items() if (score := validation_accuracy(step)) is not None]
    lines = [f"Metrics and checkpoints are in {log.file.parent}"]
    if len(scores) > 1:
        (first, before), (last, after) = scores[0], scores[-1]
        lines.insert(0, f"Held-out accuracy: {before:.1%} at step {first}, {after:.1%} at step {last}.")
    return "\n".join(lines)
