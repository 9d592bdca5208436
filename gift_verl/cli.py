"""The `gift-verl` command. Each handler imports what it needs when it is called, so that --help is instant."""

import argparse
import io
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from omegaconf import DictConfig

OVERRIDES = "Hydra overrides and flags may follow, such as gift.exit_step=60 or --cfg job --resolve."
NO_HYDRA_FILES = ["hydra.run.dir=.", "hydra.output_subdir=null", "hydra/job_logging=none"]
RECIPE_HELP = "such as qwen3_1_7b, or a .yaml file"


def _demo(arguments: argparse.Namespace, config: "DictConfig") -> None:
    from gift_verl.run.train import demo

    demo(config)


def _smoke(arguments: argparse.Namespace, overrides: list[str]) -> None:
    from gift_verl.run.recipes import CONFIGS, run_with_hydra
    from gift_verl.run.smoke import smoke

    run_with_hydra(smoke, str(CONFIGS), "smoke", overrides)


def _prepare(arguments: argparse.Namespace, overrides: list[str]) -> None:
    from gift_verl.run.data import prepare_recipe
    from gift_verl.run.errors import refusals_as_messages
    from gift_verl.run.recipes import recipe_names, run_recipe
    from gift_verl.tasks.options import Options
    from gift_verl.tasks.prepare import prepare

    options = Options(**{name: getattr(arguments, name) for name in Options.__dataclass_fields__})
    if arguments.out is not None:
        _refuse_overrides(overrides)
        with refusals_as_messages():
            prepare(arguments.source, arguments.out.expanduser(), options)
    elif arguments.source in recipe_names() and options == Options():
        run_recipe(prepare_recipe, arguments.source, overrides)
    else:
        _parser().error("prepare needs --out FILE.parquet, unless its source is a recipe")


def _check(arguments: argparse.Namespace, overrides: list[str]) -> None:
    from gift_verl.run.recipes import run_recipe, run_with_hydra, verl_configs

    words = sys.argv[2:]  # argparse would take the first override, or a flag's value, for the recipe
    if words and not re.match(r"[-+~]|.*=", words[0]):
        run_recipe(_check_config, arguments.recipe, overrides)
    else:  # a command for stock main_ppo. Hydra wants all overrides side by side.
        first = next((n for n, word in enumerate(words) if re.match(r"~|[^-].*=", word)), len(words))
        run_with_hydra(_check_config, verl_configs(), "ppo_trainer", [*words[:first], *NO_HYDRA_FILES, *words[first:]])


def _check_config(config: "DictConfig") -> None:
    from gift_verl.run.errors import refusals_as_messages
    from gift_verl.run.validation import validate

    if "gift" not in config.actor_rollout_ref.actor:
        raise SystemExit("Error: this command would train without GIFT. Add +gift@_global_=default, or name a recipe.")
    validate(config)
    from gift_verl.run.check import report

    with refusals_as_messages():
        report(config)


def _train(arguments: argparse.Namespace, config: "DictConfig") -> None:
    from gift_verl.run.train import train

    train(config)


def _evaluate(arguments: argparse.Namespace, config: "DictConfig") -> None:
    from gift_verl.run.evaluate import evaluate

    evaluate(config, model=arguments.model, out=arguments.out)


def _compare(arguments: argparse.Namespace) -> None:
    from gift_verl.report.comparison import compare

    compare(arguments.first, arguments.second)


def _export(arguments: argparse.Namespace) -> None:
    from gift_verl.run.export import export

    export(
        arguments.checkpoint,
        arguments.out,
        trust_remote_code=arguments.trust_remote_code,
        dtype=arguments.dtype,
        run_config=arguments.run_config,
    )


def _inspect(arguments: argparse.Namespace, overrides: list[str]) -> None:
    if arguments.records is None:
        _with_recipe(_try_teacher, arguments, overrides)
    elif arguments.model or arguments.data:
        _parser().error("--records shows what a run has recorded, so it takes no --model or --data")
    else:
        _without_recipe(_show_records, arguments, overrides)


def _try_teacher(arguments: argparse.Namespace, config: "DictConfig") -> None:
    from gift_verl.run.inspect_teacher import inspect

    inspect(
        config,
        arguments.out,
        model=arguments.model,
        data=arguments.data,
        groups=arguments.groups,
        samples=arguments.samples,
        max_new_tokens=arguments.max_new_tokens,
    )


def _show_records(arguments: argparse.Namespace) -> None:
    from gift_verl.report.token_records import read_record
    from gift_verl.report.token_view import write_token_view

    write_token_view(read_record(arguments.records), arguments.out)


def _report(arguments: argparse.Namespace) -> None:
    from gift_verl.report.run_report import write_report

    write_report(arguments.runs, arguments.out)


def _with_recipe(
    job: Callable[[argparse.Namespace, "DictConfig"], None], arguments: argparse.Namespace, overrides: list[str]
) -> None:
    """Compose the command's recipe with the overrides, and hand the config to `job`."""
    from gift_verl.run.recipes import run_recipe

    run_recipe(partial(job, arguments), arguments.recipe, overrides)


def _without_recipe(
    job: Callable[[argparse.Namespace], None], arguments: argparse.Namespace, overrides: list[str]
) -> None:
    from gift_verl.run.errors import refusals_as_messages

    _refuse_overrides(overrides)
    with refusals_as_messages():
        job(arguments)


def _refuse_overrides(overrides: list[str]) -> None:
    if overrides:
        _parser().error(f"unrecognized arguments: {' '.join(overrides)}")


def _add_prepare_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", help="a data set of the paper, deepmath, a hub data set, a file, folder or glob, or a recipe")
    add("--out", type=Path, metavar="FILE.parquet")
    add("--subset", help="of a hub data set or a folder")
    add("--split", help="of a hub data set or a folder (default: train, or the only one)")
    add("--difficulty", nargs=2, type=float, metavar=("LOW", "HIGH"), help="keep this band, ends included")
    add("--name", help="the data_source of every row (default: the row's own, or the source's name)")
    add("--instruction", help="what follows each question (default: reason, and box the answer)")
    add("--skip-incomplete", action="store_true", help="leave out rows of totals, or without a question or answer")

    add = parser.add_argument_group("columns", "Those that are not given are found by their names.").add_argument
    add("--question", metavar="COLUMN", nargs="+", help="several are joined, in this order")
    add("--choices", metavar="COLUMN", nargs="*", help="one column for all choices, or one for each; none adds none")
    add("--answer", metavar="COLUMN")
    add("--solution", metavar="COLUMN", nargs="*", help="several are joined; none means no solution")
    add("--keep", metavar="COLUMN", nargs="+", help="copy these into extra_info, for a reward of your own")

    add = parser.add_argument_group("answers", "The command asks for these where the data is ambiguous.").add_argument
    add("--choice-answer", choices=("label", "text", "from-0", "from-1"), help="how an answer names its choice")
    add("--answer-list", choices=("all", "any", "json"), help="a list needs all its items, or any one, or stays JSON")
    add("--boxes", choices=("last", "all"), help="which boxes of a worked solution are its answer")
    add("--decimal", choices=("point", "comma"), help="the decimal mark: with comma, 2,5 becomes 2.5")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gift-verl", description="GIFT for stock verl.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, handler: Callable[[argparse.Namespace, list[str]], None], summary: str, epilog: str | None = None
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        subparser.set_defaults(handler=handler)
        return subparser

    summary = "Train a small model with verl and GIFT on the CPU."
    command("demo", partial(_with_recipe, _demo), summary, OVERRIDES).set_defaults(recipe="demo")
    command("smoke", _smoke, "Check one GIFT update numerically, without Ray or downloads.", OVERRIDES)
    _add_prepare_flags(command("prepare", _prepare, "Convert a data set to verl's layout."))

    summary = "Validate a recipe or a verl command, and show its prompts and schedule, without a GPU, Ray or weights."
    stock = "; or leave it out, and give +gift@_global_=default with your overrides for verl"
    command("check", _check, summary, OVERRIDES).add_argument("recipe", nargs="?", help=RECIPE_HELP + stock)
    command("train", partial(_with_recipe, _train), "Run a recipe.", OVERRIDES).add_argument("recipe", help=RECIPE_HELP)

    summary = "Score a model on a recipe's benchmarks."
    add = command("eval", partial(_with_recipe, _evaluate), summary, OVERRIDES).add_argument
    add("recipe", help=RECIPE_HELP)
    add("--model", help="a hub model, a model folder or a checkpoint (default: the run's latest, else its base model)")
    add("--out", type=Path, metavar="FILE.json")

    summary = "Compare two results of eval, paired by problem."
    add = command("compare", partial(_without_recipe, _compare), summary).add_argument
    add("first", type=Path, metavar="A.json")
    add("second", type=Path, metavar="B.json")

    summary = "Turn a checkpoint into a plain Hugging Face model."
    add = command("export", partial(_without_recipe, _export), summary).add_argument
    add("checkpoint", type=Path, help="a global_step_N folder, or a run's folder for its latest")
    add("--out", type=Path, required=True, metavar="FOLDER")
    add("--dtype", choices=("bfloat16", "float16", "float32"), default="bfloat16")
    add("--run-config", type=Path, metavar="FILE.yaml", help="the run's config, for a checkpoint without its record")
    add("--trust-remote-code", action="store_true")

    summary = "Show which tokens a teacher would teach, and whether it is any good."
    add = command("inspect", _inspect, summary, OVERRIDES).add_argument
    add("--recipe", default="recipe/inspect", help="take the model, data, teacher, reward and sampling from this one")
    add("--model", help="a hub model or a model folder (default: the recipe's)")
    add("--data", type=Path, metavar="FILE.parquet", help="training rows (default: the recipe's)")
    add("--records", type=Path, help="instead of sampling: a run's folder, or one file of its tokens/")
    add("--out", type=Path, default=Path("view.html"))
    add("--max-new-tokens", type=int, help="of a response (default: the recipe's limit, up to 512)")
    add("--groups", type=int, default=4, help="how many prompts (default: 4)")
    add("--samples", type=int, default=8, help="responses to each, from the student and from the teacher (default: 8)")

    summary = "Compare runs on one page, with seeds grouped."
    add = command("report", partial(_without_recipe, _report), summary).add_argument
    add("runs", type=Path, nargs="+", metavar="RUN_DIR", help="a run's folder, or a folder of runs")
    add("--out", type=Path, default=Path("report.html"))
    return parser


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments, overrides = _parser().parse_known_args()
    arguments.handler(arguments, overrides)
