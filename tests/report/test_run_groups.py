import shutil

import pytest
from support.config import composed
from support.runs import write_log, write_run

from gift_verl.report.run_groups import differing_settings, find_runs, grouped


def groups_in(folder):
    return grouped(find_runs([folder]))


def members(groups):
    return {group.name: [run.directory.name for run in group.runs] for group in groups}


def test_seeds_form_a_group_that_is_named_after_their_folders(tmp_path):
    demo, bookkeeping = composed(name="demo"), {"trainer.experiment_name": "other", "trainer.save_freq": 1}
    write_run(tmp_path / "gift-10", {"data.seed": 10, **bookkeeping}, config=demo)
    write_run(tmp_path / "gift-11", {"data.seed": 11}, steps={}, config=demo)
    write_run(tmp_path / "fast", {"A.actor.optim.lr": 0.5}, config=demo)
    groups = groups_in(tmp_path)
    assert members(groups) == {"fast": ["fast"], "gift-*": ["gift-10", "gift-11"]}
    assert [group.variant for group in groups] == ["gift", "gift"]
    assert differing_settings(groups) == {"actor_rollout_ref.actor.optim.lr": ["0.5", "2e-05"]}


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("gift.ablation.kl_term_cap", ["0.05", "5"]),
        ("actor_rollout_ref.model.path", ["models/Qwen3-4B", "models/Qwen3-8B"]),
        ("data.train_files", ["data/Qwen3-4B/train.parquet", "data/Qwen3-8B/train.parquet"]),
        ("gift.options.seed_share", ["0.1", "0.2"]),
        ("gift.options.refresh_freq", ["1", "2"]),
    ],
)
def test_other_experiments_stay_apart_and_show_their_true_values(tmp_path, monkeypatch, key, values):
    monkeypatch.chdir(tmp_path)
    for seed, (name, value) in enumerate(zip(["Qwen3-4B", "Qwen3-8B"], values, strict=True)):
        write_run(tmp_path / name, {key: value, "data.seed": seed, "trainer.default_local_dir": name})
    groups = groups_in(tmp_path)
    assert [group.name for group in groups] == ["Qwen3-4B", "Qwen3-8B"]
    assert differing_settings(groups)[key] == values


def test_one_file_name_with_other_contents_is_another_experiment(tmp_path):
    for seed, contents in enumerate("aab"):
        (tmp_path / "rows.parquet").write_text(contents)
        write_run(tmp_path / f"run{seed}", {"data.train_files": str(tmp_path / "rows.parquet"), "data.seed": seed})
    groups = groups_in(tmp_path)
    assert members(groups) == {"run*": ["run0", "run1"], "run2": ["run2"]}
    assert differing_settings(groups) == {
        "data.train_files": [f"{tmp_path}/rows.parquet (version {n})" for n in (1, 2)]
    }


def test_one_seed_never_counts_twice(tmp_path):
    original = write_run(tmp_path / "original", steps={1: {"timing_s/step": 2.0}, 2: {"timing_s/step": 2.5}})
    write_log(shutil.copytree(original, tmp_path / "backup"), {1: {"timing_s/step": 2.0}})
    write_run(tmp_path / "again", steps={1: {"timing_s/step": 2.1}})
    again, group = groups = grouped(find_runs([tmp_path, original]))
    assert members(groups) == {"again": ["again"], "original": ["original"]}
    assert [run.directory.name for run in group.copies] == ["backup"] and again.repeats.directory == original


def test_runs_without_a_seed_are_each_a_draw_of_their_own(tmp_path):
    for name in "ab":
        write_run(tmp_path / name, {"data.seed": None})
    assert members(groups_in(tmp_path)) == {"a and 1 more": ["a", "b"]}


def test_groups_whose_folders_look_alike_get_different_names(tmp_path):
    for number in range(4):
        write_run(tmp_path / f"demo-{number}", {"data.seed": number, "gift.coef": number // 2})
    assert [group.name for group in groups_in(tmp_path)] == ["demo-0 and 1 more", "demo-2 and 1 more"]


def test_runs_with_unknown_settings_are_not_averaged(tmp_path):
    for name in "ab":
        write_log(tmp_path / name / "stock", {1: {"timing_s/step": 1}})
    groups = groups_in(tmp_path)
    assert [(group.name, group.variant) for group in groups] == [("a/stock", "verl"), ("b/stock", "verl")]
    with pytest.raises(ValueError, match=r"no metrics\.jsonl"):
        find_runs([tmp_path / "absent"])


def test_a_folder_that_names_only_its_seed_is_shown_with_its_parent(tmp_path):
    for seed, name in enumerate(["low", "low", "high"]):
        write_run(tmp_path / name / f"seed_{seed}", {"data.seed": seed, "gift.coef": len(name)})
    assert [group.name for group in groups_in(tmp_path)] == ["high/seed_2", "low/seed_*"]
