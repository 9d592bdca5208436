"""Each source of text, each kind of teacher and each family of models, by the gradients on two ranks."""

import pytest
import torch
from support import methods, reference, tiny
from support.methods import FEEDBACK_TEMPLATE, assert_gradients, grouped_rollouts, hinted, sibling_of
from support.reference import assert_matches_reference, with_old_log_probs
from support.worker import Actor, config_for, fixed_batches, rollouts, whole_weights

HINTS = {
    "sibling": sibling_of,
    "feedback": lambda row, rows: row.feedback,
    "[solution,sibling]": lambda row, rows: row.solution or sibling_of(row, rows),
}


@pytest.mark.parametrize(("show", "batches"), [*((show, []) for show in HINTS), ("sibling", fixed_batches(1))])
def test_sources(ranks, models, show, batches):
    config = config_for(models("qwen3"), f"gift.teacher.show={show}", FEEDBACK_TEMPLATE, "A.rollout.n=2", *batches)
    rows = grouped_rollouts()
    for row in rows:
        row.solution = row.solution * (row.group == "a")
    metrics = assert_gradients(ranks(2), config, rows, methods.gift(), lambda row: hinted(row, HINTS[show](row, rows)))
    assert 0 < metrics["gift/nothing_to_show_ratio"] == sum(not HINTS[show](row, rows) for row in rows) / 8


def _teacher_tokens(config, rows, mini_batches):
    actor = Actor(config)
    actor.infer(rows)
    return actor.update(rows, mini_batches)["gift/teacher_tokens"]


def test_siblings_are_found_across_mini_batches(ranks, models):
    config = config_for(models("qwen3"), "gift.teacher.show=sibling", "A.rollout.n=2")
    rows = with_old_log_probs(config, grouped_rollouts())
    expected = sum(len(hinted(row, text) + row.response) for row in rows if (text := sibling_of(row, rows)))
    assert ranks(2).run(_teacher_tokens, config, rows, 4)[0] == expected


def test_a_teacher_with_its_own_chat_template_options(ranks, models):
    config = config_for(models("qwen3"), "+gift.teacher.chat_template_kwargs.enable_thinking=false")
    assert_gradients(
        ranks(2), config, rollouts(), methods.gift(), lambda row: hinted(row, row.solution, enable_thinking=False)
    )


def in_the_students_vocabulary(folder):
    """Without the rows beyond the student's 264, or with the mean row in place of those that it lacks."""
    model = tiny.load_model(folder, attn_implementation="eager")
    weight = model.lm_head.weight.detach()
    padding = weight.mean(0).expand(max(264 - len(weight), 0), -1)
    model.lm_head.weight = torch.nn.Parameter(torch.cat([weight[:264], padding]))
    return model


@pytest.mark.parametrize(
    ("name", "show", "overrides"),
    [
        ("llama_large", "solution", []),
        ("llama_large", "nothing", ["A.actor.strategy=fsdp", "A.model.lora_rank=4"]),
        ("llama_unpadded", "solution", []),
        ("gemma2", "nothing", []),
    ],
)
def test_a_separate_teacher(ranks, models, name, show, overrides):
    config = config_for(
        models("qwen3"), f"gift.teacher.model_path={models(name)}", f"gift.teacher.show={show}", *overrides
    )
    teacher = in_the_students_vocabulary(models(name))
    assert_gradients(
        ranks(2),
        config,
        rollouts(),
        methods.gift(),
        lambda row: hinted(row, row.solution * (show == "solution")),
        teacher,
    )


def test_a_separate_teacher_has_its_own_chat_template(ranks, models, tmp_path):
    template = tiny.CHAT_TEMPLATE.replace("{{ m.role }}", "[{{ m.role }}]")
    (tiny.save_model("llama", tmp_path) / "chat_template.jinja").write_text(template)
    config = config_for(models("qwen3"), f"gift.teacher.model_path={tmp_path}")
    teacher = tiny.load_model(tmp_path)
    assert_gradients(
        ranks(2),
        config,
        rollouts(),
        methods.gift(),
        lambda row: hinted(row, row.solution, chat_template=template),
        teacher,
    )


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *(
            (name, [])
            for name in ("qwen3_5", "gemma3", "mistral3", "granite", "cohere", "phi", "olmo3_yarn", "gpt_oss")
        ),
        ("qwen3_5", ["A.actor.strategy=fsdp"]),
        ("gemma3", ["gift.teacher.kind=frozen"]),
        ("qwen3_next", ["A.model.use_remove_padding=false"]),
        ("qwen3", ["A.model.override_config.attn_implementation=sdpa"]),
    ],
    ids=str,
)
def test_model_families(ranks, models, name, overrides):
    assert_matches_reference(ranks(2), config_for(models(name), *overrides), rollouts())


def _history(config, rows, steps, load=None, save=None):
    """The actor's and the teacher's weights after each step of two updates."""
    actor, history = Actor(config), []
    if load:
        actor.worker.load_checkpoint(f"{load}/actor")
    for _ in range(steps):
        actor.update(rows, mini_batches=2)
        history.append([whole_weights(engine.module) for engine in (actor.engine, actor.engine.teacher.engine)])
    if save:
        actor.worker.save_checkpoint(f"{save}/actor", global_step=steps)
    return history


def test_an_average_that_moves_once_a_step(ranks, models):
    config = config_for(models("qwen3"), "A.actor.optim.lr=1e-2", "gift.teacher.show=solution", gift="sdpo")
    (_, before), (actor, after) = ranks(1).run(_history, config, with_old_log_probs(config, rollouts()), 2)[0]
    torch.testing.assert_close(after, {name: 0.95 * before[name] + 0.05 * actor[name] for name in actor})


def test_a_copy_that_is_renewed_every_few_updates_also_across_a_resume(ranks, models, tmp_path):
    config = config_for(models("qwen3"), "A.actor.optim.lr=1e-2", "gift.teacher.ema_every=4", gift="rlsd")
    rows, checkpoint = with_old_log_probs(config, rollouts()), tmp_path / "global_step_1"
    ((_, first_copy),) = ranks(1).run(_history, config, rows, 1, save=checkpoint)[0]
    (second, second_copy), (_, third_copy) = ranks(1).run(_history, config, rows, 2, load=checkpoint)[0]
    assert reference.distance(first_copy, dict(reference.plain_model(config).named_parameters())) == 0
    assert reference.distance(second_copy, second) == reference.distance(third_copy, second) == 0
