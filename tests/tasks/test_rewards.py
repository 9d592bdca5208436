from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from support.commands import run, stock_environment

from gift_verl.tasks import counting, last_box_anywhere
from gift_verl.tasks.answers import any_of, last_boxed
from gift_verl.tasks.equivalence import MAX_CHECKERS
from gift_verl.tasks.rewards import compute_score, fit_to_template


def score(answer, truth, **kwargs):
    return compute_score("any", f"So \\boxed{{{answer}}}.", truth, **kwargs)["score"]


# Each line is: the boxed answer | the ground truth | the score.
TABLE = r"""
27 | 27.0 | 1
25 | 025 | 1
1,000 | 1000 | 1
1{,}000 | 1000 | 1
1,\!000 | 1000 | 1
1\,000 | 1,000 | 1
\$18 | 18 | 1
\text{27} | 27 | 1
\textbf{(113) } | 113 | 1
\frac12 | 0.5 | 1
\dfrac{50}{2} | 025 | 1
\frac{1}{2} | $0.5$ | 1
4 | \boxed{4} | 1
x = 4 | 4 | 1
\approx 4 | 4 | 1
28 | 27.0 | 0
-3 | 3 | 0
1,000 | 1 | 0
1\quad 2 | 12 | 0
1 2 | 3 | 0
\frac13 | 0.5 | 0
\frac{1}{0} | 1 | 0
\text{see } @ 4 | 4 | 0
2 1/2 | 2.5 | 1
-2\frac{1}{2} | -2 1/2 | 1
2 1/2 \text{ hours} | \frac52 | 1
\$1.2 \text{ billion} | 1,200,000,000 | 1
5000000 | 5 Million | 1
2 1/2 | \frac{21}2 | 0
2\frac{1}{2} | 1 | 0
5 \text{ million} | 5 \text{ billion} | 0

0.333333 | \frac{1}{3} | 1
1/3 | 0.333333 | 1
0.012346 | \frac{1}{81} | 1
1.414214 | \sqrt{2} | 1
3.14159265 | \pi | 1
0.3 | 0.30000000000000004 | 1
0.1 | 0.10000000149011612 | 1
0.\overline{3} | \frac13 | 1
(0.333333, 1) | (\frac13, 1) | 1
2^{-98} | \frac{1}{2^{98}} | 1
0.33 | \frac{1}{3} | 0
0.9999999 | 1 | 0
0.0000004 | 0.0000001 | 0
0.0000004 | 0 | 0
1000000.5 | 1000000.4 | 0
100000000000000001 | 100000000000000000 | 0
\frac{1}{2^{98}} | \frac{1}{2^{99}} | 0
\frac{1}{2020!} | \frac{1}{2021!} | 0
e^{-50} | e^{-51} | 0
1 - 2^{-98} | 1 - 2^{-99} | 0
\frac{\sqrt2}{10^{40}} + 1 | \frac{\sqrt3}{10^{40}} + 1 | 0
y = 0.0000004 | y = 0.0000001 | 0
(1, 0.0000004) | (1, 0.0000001) | 0
(1, 2^{-98}) | (1, 2^{-99}) | 0
\frac{x}{2^{98}} | \frac{x}{2^{99}} | 0

\frac{m}{M} | \frac{M}{m} | 0
R + r | 2r | 0
1 | \frac{R}{r} | 0
\pi R^2 - \pi r^2 | \pi (r^2 - R^2) | 0
\frac{\omega}{\Omega} | \frac{\Omega}{\omega} | 0
v_M - v_m | v_m - v_M | 0
\pi R^2 - \pi r^2 | \pi (R - r)(R + r) | 1
\frac{GMm}{r^2} | G \frac{m M}{r^2} | 1
2\Omega - \omega | -\omega + 2\Omega | 1
v_M + v_m | v_m + v_M | 1
N + 1 | 1 + n | 1

4.5\times10^{33} | 4.5e33 | 1
0.00001 | 1e-5 | 1
10^{-5} | 1E-05 | 1
(1, 10^{-5}) | (1, 1e-5) | 1
-1 + 2e | 2e-1 | 1
4.5\times10^{32} | 4.5e33 | 0
6.6\times10^{-34} | 1.1e-34 | 0
25 | 25\% | 1
25\% | 25 | 1
0.25 | 25% | 1
25 \text{ percent} | \frac14 | 1
33\frac13\% | \frac13 | 1
0.25\% | 25\% | 0
2500 | 25\% | 0

\text{yes} | Yes | 1
\text{New York} | new york | 1
\text{Bo and Ann} | Ann, Bo | 1
\text{(B)} | B | 1
\textbf{(B) } 7 | B | 1
\textbf{(B) } 7 | 7 | 1
\text{(A) or (B)} | A | 0
no | yes | 0
on | no | 0
\text{Aa} | Aa | 1
ii | II | 1
Aa | AA | 0
AaBb | Aabb | 0
team | meat | 0
\text{dog} | god | 0
BADC | ABCD | 0
(team, 1) | (meat, 1) | 0
2B1A | 1A2B | 0
\text{not } 4 | 4 | 0
101_{2} | 101_2 | 1
101 | 101_2 | 1
101_3 | 101_2 | 0
1A_{16} | A1_{16} | 0
03:30 | 3:30 | 1
3:30 \text{ p.m.} | 3:30 PM | 1
16:25 | \frac{16}{25} | 1
3:4 | 0.75 | 1
3:30 | 1:10 | 0
3:30 | 0.1 | 0
3:30 \text{ am} | 3:30 pm | 0
2024-02-01 | 2024-01-02 | 0
2-4 | 3-5 | 0

5 \text{ cm} | 5 | 1
5 | 5 cm | 1
18 \text{ dollars} | 18 | 1
\text{5 apples} | 5 | 1
5 \text{ square centimeters} | 5\,\mathrm{cm}^2 | 1
\sqrt{8} \text{ m} | 2\sqrt2 | 1
30^\circ | 30 | 1
30 \text{ degrees} | 30^{\circ} | 1
60^\circ, 30^\circ | 30, 60 | 1
2h | 2 | 0
x + 2h | x + 2 | 0
2s + 3t | 2s + 3 | 0
5 \text{ cm} | 5 \text{ m} | 0
5 \text{ cm}^2 | 5 \text{ cm}^3 | 0
2 hours | 2 minutes | 0
5 \text{ KG} | 5 kg | 1
5 \text{ MW} | 5\,\mathrm{MW} | 1
5 \text{ mW} | 5 \text{ MW} | 0
30^\circ C | 30^\circ F | 0
5 \text{ million} | 5 | 0
5 \text{ or more} | 5 | 0
2\mathrm{i} | 2 | 0
5 \text{ dollars} | $5 | 1
€5 | $5$ | 1
\$5 \text{ per hour} | $5 | 1
5 \text{ euros} | 5 € | 1
€5 | \$5 | 0
£5 | $5 | 0
5 \text{ cents} | \$5 | 0

2\sqrt{2} | \sqrt{8} | 1
yx | xy | 1
2ba | 2ab | 1
(x+1)^2 | x^2 + 2x + 1 | 1
0.5x + 1.5 | \frac{x+3}{2} | 1
2(0.5) | 1 | 1
\frac{1}{0.25} | 4 | 1
x^{0.5} | \sqrt{x} | 1
1 + \mathrm{i} | i + 1 | 1
\left[0.5, \infty\right) | [\frac12, \infty) | 1
(0.5, 1.5) | 0.5 < x < 1.5 | 1
\begin{pmatrix} 0.5 \\ 1 \end{pmatrix} | \begin{pmatrix} \frac12 \\ 1 \end{pmatrix} | 1
\{2, 1\} | \{1,2\} | 1
\varnothing | \emptyset | 1
\pm 3 | 3, -3 | 1
x = -3 \text{ or } x = 3 | 3, -3 | 1
\sqrt8, 1 | 1, 2\sqrt2 | 1
(2, 1) | (1, 2) | 0
[1, 2) | [1, 2] | 0
1, 2 | 12 | 0
3 | 3, -3 | 0
3 \text{ or } 4 | 4 | 0

A is a knight, B is a knave | A is a knight, B is a knave | 1
B: knave, A: knight | A is a knight, B is a knave | 1
cy is a KNAVE; \text{Ann}: knight \\ (3) Bo is a knave | Ann is a knight, Bo is a knave, and Cy is a knave. | 1
Ann is a knight, Bo and Cy are knaves | Ann is a knight, Bo is a knave, and Cy is a knave. | 1
Di is a knight, Cy is a knight | Cy and Di are knights | 1
\text{Knight} | knight | 1
B is a knave | A is a knight, B is a knave | 0
Ann and Bob are knights | Cy and Di are knights | 0
Di is a knight | Cy and Di are knights | 0
Bo, Cy and Di are knights | Cy and Di are knights | 0
Person 2 is a knight, Person 1 is a knave | Person 1 is a knight, Person 2 is a knave | 0
Ann is a knight, Bo is a knight | Ann is a knight, Bo is a knave | 0
Ann is a knight, Ann is a knave, Bo is a knave | Ann is a knight, Bo is a knave | 0
Ann is not a knight, Bo is a knave | Ann is a knight, Bo is a knave | 0
Ann is a knight or a knave, Bo is a knave | Ann is a knight, Bo is a knave | 0
Ann is a knight, Bo is a knave, Di is a knave | Ann is a knight, Bo is a knave | 0
"""
CASES = [
    *(line.split(" | ") for line in TABLE.splitlines() if line),
    ("1.5", "\uff11\uff0e\uff15", 1),  # full-width forms
    ("\uff08\uff22\uff09", "B", 1),
    ("-0.25", "\uff0d\uff12\uff15\uff05", 1),
    ("-25", "\N{MINUS SIGN}25", 1),
    ("52", "5\N{SUPERSCRIPT TWO}", 0),
    ("27", 27.0, 1),
    ("0", 0, 1),
    ("0.00001", 1e-5, 1),
    ("", "0", 0),
    ("9" * 5000, "9", 0),
    ("2, 3", ["2", "3"], 1),
    ("3, 2", np.array([2, 3]), 1),
    ("2", ["2", "3"], 0),
    ("5", ["2", "3"], 0),
    ("1/2", ["0.5", "1/2"], 1),
    ("NYC", any_of(["New York", "NYC"]), 1),
    ("New York, NYC, Boston", any_of(["New York", "NYC"]), 0),
    ("Bo is a knave, Ann is a knight", {"Ann": "knight", "Bo": "knave"}, 1),
    ("Bo is a knave, Ann is a knight", {"text": "(1) Ann is a knight\n(2) Bo is a knave", "statements": "lying"}, 1),
]


@pytest.mark.parametrize(("answer", "truth", "expected"), CASES, ids=lambda value: str(value)[:30])
def test_the_table_of_cases(answer, truth, expected):
    result = compute_score("any", f"So \\boxed{{{answer}}}.", truth, time_limit=60)
    assert result == {"score": int(expected), "acc": int(expected), "timeout": 0}


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 999), st.integers(1, 999), st.integers(-60, 60))
def test_the_size_of_numbers_makes_no_difference(first, second, power):
    assert score(f"{Decimal(first).scaleb(power):f}", f"{second}e{power}") == (first == second)
    assert score(f"{first} \\times 10^{{{power}}}", f"{first}e{power}") == 1


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.sampled_from(["", "-"]), st.integers(1, 999), st.integers(1, 99), st.integers(1, 99))
def test_a_mixed_number_is_the_sum_of_its_parts(sign, whole, above, rest):
    below = above + rest
    for mixed in (f"{sign}{whole} {above}/{below}", f"{sign}{whole}\\frac{{{above}}}{{{below}}}"):
        assert score(mixed, f"{sign}{whole * below + above}/{below}") == 1
        assert score(mixed, f"{sign}{whole * above}/{below}") == 0


@pytest.mark.parametrize(
    ("response", "by_default", "if_prompt_opens", "anywhere"),
    [
        ("It is 4", 0, 0, 0),
        ("\\boxed{3}, no, \\boxed{4}", 1, 0, 1),
        ("\\boxed{4}, no, \\boxed{3}", 0, 0, 0),
        ("\\boxed{4} \\boxed{4", 0, 0, 0),
        ("<think>maybe \\boxed{4}, or not", 0, 0, 1),
        ("<think>\\boxed{4}</think>The answer is 5.", 0, 0, 1),
        ("\\boxed{4}</think>The answer is 5.", 0, 0, 1),
        ("<think>\\boxed{3}</think>\\boxed{4}", 1, 1, 1),
        ("\\boxed{3}</think>\\boxed{4}", 1, 1, 1),
        ("<think>Hm.</think>Wait.<think>\\boxed{4}", 0, 0, 1),
    ],
)
def test_which_box_counts(response, by_default, if_prompt_opens, anywhere):
    assert compute_score("any", response, "4")["score"] == by_default
    assert compute_score("any", response, "4", prompt_opens_thinking=True)["score"] == if_prompt_opens
    assert last_box_anywhere.compute_score("any", response, "4")["score"] == anywhere


@pytest.mark.parametrize(
    ("thinking", "special", "path", "opens"),
    [
        (True, False, "pkg://gift_verl.tasks.rewards", True),
        (False, False, "pkg://gift_verl.tasks.rewards", False),
        (True, True, "pkg://gift_verl.tasks.rewards", False),
        (True, False, "own_reward.py", False),
    ],
)
def test_the_reward_learns_that_the_template_opens_the_thinking(thinking, special, path, opens):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"?": 0}, unk_token="?")))
    tokenizer.add_tokens(["</think>"], special_tokens=special)
    tokenizer.chat_template = "{{ messages[0].content }}<think>\n{% if not enable_thinking %}</think>{% endif %}"
    data = {"apply_chat_template_kwargs": {"enable_thinking": thinking}}
    config = OmegaConf.create({"data": data, "reward": {"custom_reward_function": {"path": path}}})
    OmegaConf.set_struct(config, True)
    fit_to_template(config, tokenizer)
    kwargs = config.reward.custom_reward_function.get("reward_kwargs", {})
    assert compute_score("any", "maybe \\boxed{4}, or", "4", **kwargs)["score"] == (not opens)


@given(
    st.recursive(
        st.sampled_from(["x", "\\{", "\\}", "1+"]),
        lambda inner: st.tuples(inner, inner).map(lambda p: f"{p[0]}{{{p[1]}}}"),
    )
)
def test_a_box_is_read_to_its_own_closing_brace(content):
    assert last_boxed(f"\\boxed{{0}} then \\boxed{{{content}}} and }}") == content


def test_stuck_checks_are_stopped_and_counted_and_do_not_block_a_right_answer():
    stuck = "\\boxed{9^{9^{9^{9^{9}}}} + 1}"
    with ThreadPoolExecutor(2 * MAX_CHECKERS) as threads:
        hanging = [threads.submit(compute_score, "any", stuck, "2", time_limit=0.5) for _ in range(MAX_CHECKERS + 1)]
        right = threads.submit(score, "\\frac12", "0.5")
        assert [future.result(60) for future in hanging] == [{"score": 0, "acc": 0, "timeout": 1}] * len(hanging)
        assert right.result(60) == score("\\frac12", "0.5") == 1


@pytest.mark.ray
def test_in_a_ray_actor(tmp_path):
    import sys

    code = r"""
import ray
from gift_verl.tasks.rewards import compute_score
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8)

@ray.remote
class Grader:
    async def grade(self):
        return compute_score("any", "\\boxed{\\frac12}", "0.5")["score"]

print("score", ray.get(Grader.remote().grade.remote()))
"""
    assert "score 1.0" in run([sys.executable, "-c", code], tmp_path, **stock_environment(tmp_path))


def test_the_demos_held_out_lists_are_not_trained_on(tmp_path):
    import pyarrow.parquet as pq

    files = tmp_path / "train.parquet", tmp_path / "held_out.parquet"
    counting.write_problems(*files)
    train, held_out = ({row["prompt"][-1]["content"]: row for row in pq.read_table(file).to_pylist()} for file in files)
    assert not train.keys() & held_out.keys()
    for question, row in held_out.items():
        assert "Solution" not in str(row["prompt"])
        assert counting.compute_score(f"1, 2: {question.count(',') + 1}.", row["reward_model"]["ground_truth"]) == 1
