"""GIFT in a plain torch loop, without verl: a toy policy learns to answer each digit with the next one.

Run it with: python examples/plain_loop.py
"""

from functools import partial

import torch

from gift_verl import CoverageScheduler, coverage_ratio, linear_gift_loss

DIGITS, SAMPLES, STEPS = 10, 8, 40

torch.manual_seed(0)
body, head = torch.nn.Embedding(DIGITS, 32), torch.nn.Linear(32, DIGITS, bias=False)
optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=0.02)
scheduler = CoverageScheduler(partial(coverage_ratio, hold_steps=5, exit_step=30))
questions = torch.arange(DIGITS).repeat_interleave(SAMPLES)
answers = (questions + 1) % DIGITS

for step in range(1, STEPS + 1):
    with torch.no_grad():
        policy = torch.distributions.Categorical(logits=head(body(questions)))
        actions = policy.sample()
        rewards = (actions == answers).float().view(DIGITS, SAMPLES)
        advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-6)
        # The same weights, shown the answer. In a language model, the teacher's prompt would hold the solution.
        teacher_hidden = body(questions) + 5 * head.weight[answers] if scheduler.coverage else None

    result = linear_gift_loss(
        body(questions),
        teacher_hidden,
        head.weight,
        actions,
        policy.log_prob(actions),
        advantages.flatten(),
        valid=torch.ones_like(actions, dtype=torch.bool),
        coverage=scheduler.coverage,
    )
    optimizer.zero_grad()
    result.loss.backward()
    optimizer.step()
    scheduler.on_update_end()
    print(f"step {step}: reward {rewards.mean():.2f}, taught {result.metrics['selected_ratio']:.0%}")
