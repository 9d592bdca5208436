"""Each method by its definition, on full logits, for any teacher and any text that it is shown."""

from types import SimpleNamespace

import torch

from support import reference, tiny
from support.divergences import bucketed_divergence
from support.worker import one_update, rollouts

FEEDBACK_TEMPLATE = "gift.teacher.feedback_template='{{ question }} Hint: {{ feedback }}'"


def grouped_rollouts():
    """Three groups, each scattered over two ranks: with two correct responses, with one, and with none."""
    rows = rollouts(weighted=True, tool_tokens=True)
    for row, group, reward in zip(rows, "abcabcab", [0, 1, 0, 0, 0, 0, 1, 0], strict=True):
        row.group, row.reward = group, float(reward)
        row.messages, row.prompt, row.solution = (
            getattr(rows["abc".index(group)], name) for name in ("messages", "prompt", "solution")
        )
    rows[3].reward, rows[2].feedback, rows[3].feedback = 0.5, "too large", "unread"
    return rows


def sibling_of(row, rows):
    others = (other for other in rows if other is not row and other.group == row.group and other.reward >= 0.5)
    texts = (tiny.shared_tokenizer().decode(other.response, skip_special_tokens=True).strip() for other in others)
    return next(filter(None, texts), None)


def hinted(row, hint, **template_options):
    """The teacher's prompt, or None with nothing to show. An empty hint shows the plain question."""
    if hint is None:
        return None
    turn = {"role": "user", "content": row.messages[-1]["content"] + (f" Hint: {hint}" if hint else "")}
    return tiny.shared_tokenizer().apply_chat_template(
        [turn], add_generation_prompt=True, return_dict=False, **template_options
    )


def clipped(t, advantages, dual_clip):
    ratio = (t.log_p_u - t.old).exp()
    losses = -torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
    return t.w * (losses.where(advantages >= 0, torch.minimum(losses, -3 * advantages)) if dual_clip else losses)


def gift(beta=0.0, coverage=0.5):
    def loss(t):
        rl, divergence = clipped(t, t.advantages, True), t.w * bucketed_divergence(t.z, t.q, t.q.topk(20).indices, beta)
        r, d = (torch.autograd.grad((x * t.valid).sum(), t.z, retain_graph=True)[0] for x in (rl, divergence))
        unit = (r / r.norm(dim=-1, keepdim=True)).where(r.norm(dim=-1, keepdim=True) > 1e-8, 0)
        a = (d * unit).sum(-1)
        b = (d - a[:, None] * unit).norm(dim=-1) * unit.any(-1)
        mask = reference.best(torch.where(a < 0, a, b), t.valid & t.shown, t.valid, coverage)
        return (t.valid * rl + mask * divergence).sum() / t.all_valid_tokens

    return loss


def sdpo(t):
    divergence = bucketed_divergence(t.z, t.q, t.z.topk(20).indices, beta=0.5)
    losses = t.w * (t.log_p_u.detach() - t.old).exp().clamp(max=2) * divergence
    counted = t.valid & t.shown
    return t.row_share * (losses * counted).sum() / counted.sum().clamp_min(1)


def rlsd(mix):
    def loss(t):
        factor = ((t.log_q_u - t.log_p_u.detach()).exp() ** t.advantages.sign()).clamp(0.8, 1.2)
        return t.row_share * clipped(t, t.advantages * (1 - mix + mix * factor), False)[t.valid].mean()

    return loss


def assert_gradients(ranks, config, rows, loss, prompt_of, teacher=None, step=2):
    """`teacher` gives a row's logits from its ids; by default it is the actor itself. Returns the metrics."""
    results = ranks.run(one_update, config, reference.with_old_log_probs(config, rows), step)
    student = reference.plain_model(config, results[0]["weights"])
    for numbers in (numbers for result in results for numbers in result["sub_batches"]):
        part = [rows[number] for number in numbers]
        z = [reference.response_logits(student, row.prompt, row.response) for row in part]
        prompts = [prompt_of(row) for row in part]
        with torch.no_grad():
            pairs = zip(part, prompts, z, strict=True)
            q = [
                own if p is None else reference.response_logits(teacher or student, p, row.response)
                for row, p, own in pairs
            ]

        def each_token(value_of, part=part):
            return torch.cat([torch.as_tensor(value_of(row)).expand(len(row.response)) for row in part])

        z, q, actions = torch.cat(z), torch.cat(q).detach(), [token for row in part for token in row.response]
        tokens = SimpleNamespace(
            z=z,
            q=q,
            log_p_u=reference.log_probs_of(z, actions),
            log_q_u=reference.log_probs_of(q, actions),
            old=each_token(lambda row: row.old_log_probs),
            advantages=each_token(lambda row: row.advantage),
            w=each_token(lambda row: row.weights or 1.0),
            valid=each_token(lambda row: row.mask).bool(),
            shown=each_token(lambda row: prompt_of(row) is not None),
            row_share=len(part) / len(rows),
            all_valid_tokens=sum(sum(row.mask) for row in rows),
        )
        loss(tokens).backward()
    expected = {name: p.grad for name, p in student.named_parameters() if p.grad is not None}
    assert reference.distance(results[0]["gradients"], expected) < 1e-5
    return results[0]["metrics"]
