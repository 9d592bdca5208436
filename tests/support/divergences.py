import math

import torch


def bucketed_divergence(student_logits, teacher_logits, top_ids, beta):
    """[tokens] By the definition, over `top_ids` and one bucket for all other tokens."""

    def buckets(logits):
        log_probs = logits.double().log_softmax(-1)
        tail = log_probs.scatter(1, top_ids, -torch.inf).logsumexp(-1, keepdim=True)
        return torch.cat([log_probs.gather(1, top_ids), tail], -1)

    def kl(log_a, log_b):
        return (log_a.exp() * (log_a - log_b)).sum(-1)

    log_p, log_q = buckets(student_logits), buckets(teacher_logits.detach())
    if beta in (0, 1):
        return kl(log_p, log_q) if beta else kl(log_q, log_p)
    log_m = torch.logaddexp(log_p + math.log(1 - beta), log_q + math.log(beta))
    return beta * kl(log_q, log_m) + (1 - beta) * kl(log_p, log_m)
