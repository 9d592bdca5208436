import pytest
import torch
from support import tiny

from gift_verl.method.reduction import Reduction
from gift_verl.model.head import ChunkedHead
from gift_verl.model.passes import GradientFreeScorer, PlainForward, Scorer
from gift_verl.model.sampling import Sampling, sample
from gift_verl.model.sequences import Sequences

END = tiny.tokenizer().eos_token_id  # also the pad id


def ids(*lengths):
    generator = torch.Generator().manual_seed(sum(lengths))
    return [torch.randint(256, (length,), generator=generator) for length in lengths]


def alone(model, prompt, response):
    logits = model(torch.cat([prompt, response])[None]).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)


@pytest.mark.parametrize("token_budget", [1, 100])
@pytest.mark.parametrize("responses", [[[4, 5, 6, 7, END], [8, END]], [[END], [END, END, 9]]])
@pytest.mark.parametrize("attention", ["sdpa", "packed_rows"])
def test_each_row_equals_that_row_alone(responses, token_budget, attention):
    model, responses = tiny.model("qwen3").eval(), [torch.tensor(response) for response in responses]
    model.set_attn_implementation(attention)
    scorer = Scorer(PlainForward(model), ChunkedHead(reduction=Reduction(), chunk_size=3))
    student_rows, teacher_rows = Sequences(ids(3, 9), responses), Sequences(ids(17, 11), responses)
    teacher = GradientFreeScorer(scorer, token_budget)(teacher_rows, top_k=5)
    student = scorer(student_rows, ids=teacher.ids)
    for compact, rows in [(teacher, teacher_rows), (student, student_rows)]:
        expected = torch.cat([alone(model, *row) for row in zip(rows.prompts, responses, strict=True)])
        torch.testing.assert_close(compact.log_probs[:, :-1].float(), expected.gather(1, compact.ids))
        torch.testing.assert_close(compact.action_log_probs.float(), expected.gather(1, rows.actions[:, None])[:, 0])


@pytest.mark.parametrize("name", ["qwen3", "olmo3", "gemma2", "qwen3_5", "gemma3", "mistral3"])
def test_batched_samples_carry_the_log_probs_of_each_row_alone(name):
    model, (short, long) = tiny.model(name).eval(), ids(3, 19)
    model.set_attn_implementation("packed_rows")
    prompts, ends = [short, long, short, long, long], set(range(30))
    samples = sample(
        model, [p.tolist() for p in prompts], Sampling(max_new_tokens=12), ends, torch.Generator().manual_seed(1)
    )
    assert len({len(drawn.ids) for drawn in samples}) > 1
    for prompt, drawn in zip(prompts, samples, strict=True):
        response = torch.tensor(drawn.ids)
        assert ends.isdisjoint(drawn.ids[:-1]) and (drawn.ids[-1] in ends or len(drawn.ids) == 12)
        expected = alone(model, prompt, response).gather(1, response[:, None])[:, 0]
        torch.testing.assert_close(torch.tensor(drawn.log_probs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("settings", [{"temperature": 0.5}, {"top_k": 5}, {"top_p": 0.3}, {"top_k": 20, "top_p": 0.7}])
def test_samples_follow_transformers_own_warpers(settings):
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    model, (prompt,) = tiny.model("qwen3").eval(), ids(4)
    logits = model(prompt[None]).logits[:, -1].detach()
    for name, warper in {
        "temperature": TemperatureLogitsWarper,
        "top_k": TopKLogitsWarper,
        "top_p": TopPLogitsWarper,
    }.items():
        logits = warper(settings[name])(None, logits) if name in settings else logits
    samples = sample(
        model, [prompt.tolist()] * 4000, Sampling(max_new_tokens=1, **settings), (), torch.Generator().manual_seed(0)
    )
    drawn = torch.tensor([one.ids[0] for one in samples])
    torch.testing.assert_close(torch.tensor([one.log_probs[0] for one in samples]), logits[0].log_softmax(-1)[drawn])
    assert (drawn.bincount(minlength=264) / 4000 - logits[0].softmax(-1)).abs().max() < 0.03
