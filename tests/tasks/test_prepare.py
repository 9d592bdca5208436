import gzip
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gift_verl.tasks import sources
from gift_verl.tasks.convert import CHOICE_INSTRUCTION, LOGIC_INSTRUCTION, MATHS_INSTRUCTION
from gift_verl.tasks.options import Options
from gift_verl.tasks.parquet import parquet_rows
from gift_verl.tasks.prepare import prepare
from gift_verl.tasks.rewards import compute_score

CASES = Path(__file__).parent / "cases"
RELEASED = Path(__file__).parents[1] / "fixtures" / "released" / "prepared.parquet"
PRIME = "Which is prime?\n\nA. 4\nB. 7"


@pytest.fixture
def convert(tmp_path):
    """Rows, or a file's bytes -> (problem, answer, solution) for each row written."""

    def run(content, suffix=".jsonl", **options):
        source = tmp_path / f"source [1]{suffix}"
        if isinstance(content, bytes):
            source.write_bytes(content)
        elif suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(content), source)
        else:
            source.write_text(
                json.dumps(content, indent=1) if suffix == ".json" else "\n".join(map(json.dumps, content))
            )
        prepare(str(source), tmp_path / "out.parquet", Options(**options))
        return [
            (row["extra_info"]["problem"], row["reward_model"]["ground_truth"], row["extra_info"]["solution"])
            for row in written(tmp_path)
        ]

    return run


def written(folder):
    return pq.read_table(folder / "out.parquet").to_pylist()


KNIGHTS = {"quiz": "Q", "solution": [True, False], "solution_text": "Al is a knight, and Bo is a knave."}
KNIGHTS |= {"cot_head": "Think.", "cot_repeat_steps": ["One.", "Two."], "cot_foot": "Done.", "prompt": "<|im_start|>"}
WORKED = "#### Step one\nAdd the two numbers.\nThen check the sum.\nSo $\\boxed{\\frac{1}{2}}$."


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet"])
@pytest.mark.parametrize(
    ("row", "answer", "solution"),
    [
        ({"question": "Q", "answer": "Add.\n#### 1,000"}, "1,000", "Add.\n#### 1,000"),
        ({"problem": "Q", "solution": "Add.", "answer": "025"}, "025", "Add."),
        ({"Problem": "Q", "Answer": 27.0}, "27", ""),
        ({"problem": "Q", "answer": 0}, "0", ""),
        ({"problem": "Q", "solution": WORKED}, "\\frac{1}{2}", WORKED),
        ({"question": "Q", "answer": WORKED}, "\\frac{1}{2}", WORKED),
        ({"question": "Q", "final_answer": ["$2$"], "solution": ["One.", "Two."]}, "$2$", "One.\nTwo."),
        ({"problem": "Q", "answer": "3", "generations": ["First.", "Second."]}, "3", "First."),
        ({"query": "Q", "response": "Add.\n#### 7\nThe answer is: 7"}, "7", "Add.\n#### 7\nThe answer is: 7"),
        ({"prompt": "Q", "solution": "34"}, "34", ""),
        (KNIGHTS, KNIGHTS["solution_text"], "Think.\nOne.\nTwo.\nDone."),
    ],
)
def test_usual_shapes_need_no_flags(convert, row, answer, solution, suffix):
    assert convert([row, row], suffix) == [("Q", answer, solution)] * 2


def test_the_student_gets_the_question_and_an_instruction_and_never_the_solution(convert, tmp_path):
    for row, instruction in [({"problem": "Q", "solution": WORKED}, MATHS_INSTRUCTION), (KNIGHTS, LOGIC_INSTRUCTION)]:
        convert([row])
        assert written(tmp_path)[0]["prompt"] == [{"role": "user", "content": f"Q\n\n{instruction}"}]
    with pytest.raises(ValueError, match="ends with a reply"):
        convert([{"prompt": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "4"}], "answer": "4"}])


@pytest.mark.parametrize(
    "text",
    [
        'question,answer\n"a, b\nc",025\nd,NA\n',
        '\ufeffQuestion ;Answer\r\n"a, b\nc";025\r\n;\r\n\r\nd;NA\r\n',
        'question\tanswer\n"a, b\nc"\t025\nd\tNA',
    ],
)
def test_csv_cells_stay_text(convert, text):
    assert convert(text.encode(), ".csv") == [("a, b\nc", "025", ""), ("d", "NA", "")]


def test_json_answers_keep_their_form_whatever_their_neighbours_are(convert):
    for answers in (["2024-01-02", "2024-01-03"], [1, "x", "025", 2.5], [10**17 + 1, 0.5]):
        rows = convert([{"question": "Q", "answer": answer} for answer in answers])
        assert [answer for _, answer, _ in rows] == list(map(str, answers))


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        ([{"text": "Q", "answer": "1"}], ".jsonl", "--question. The columns are: text, answer"),
        ([{"question": "Q", "result": "1"}], ".jsonl", "--answer"),
        ([{"question": "Q", "answer": "First we add the numbers. " * 9}], ".jsonl", "reads like a worked solution"),
        ([{"question": "Q", "answer": "C", "choices": ["1", "2"]}], ".jsonl", "none of the choices"),
        ([{"question": "Q", "answer": 1, "choices": ["x", "y"]}], ".jsonl", "--choice-answer from-0.*from-1"),
        ([{"question": "Q", "answer": "1", "context": {"title": "T"}}], ".jsonl", "--question context question"),
        ([{"question": ["Q", "R"], "answer": ["1"]}], ".jsonl", "holds a list"),
        ([{"question": "Q", "answer": "1", "image": {"path": "a.png"}}], ".parquet", "an image"),
        ([{"prompt": [{"role": "user", "content": [{"type": "image"}]}], "answer": "1"}], ".jsonl", "an image"),
        ([{"question": "Q", "answer": ["assert f(1)", "assert f(2)"]}], ".jsonl", "--answer-list json"),
        ([{"question": "Q", "solution": "One is \\boxed{3}, so two are \\boxed{6}."}], ".jsonl", "--boxes last"),
        (b'{"question": "Q", "answer": "1", "answer": "2"}', ".jsonl", "--answer 'answer#2'"),
        pytest.param(b'{"question": ' + b"[" * 10**5, ".json", "too deeply", id="nesting"),
        (b"question;answer\nQ;1,125\n", ".csv", "--decimal comma"),
        (b'question,answer\n"Q,1\nA 5" nail,2\n', ".csv", "quote that opens a cell on line 2"),
        (b"question,answer,solution\nP,1,\nQ, R,1,\n", ".csv", "Line 3 .* more cells"),
        (b"", ".csv", "no rows"),
        (b"question,answer\nQ,(7)\n", ".csv", "negative number"),
        (b"question,answer\n,1\n", ".csv", r"question \(empty\)"),
        ([{"prompt": "<|im_start|>user\nQ", "answer": "1"}], ".jsonl", "chat markup"),
        ([{"question": "Q", "answer": "1"}, {"question": "R", "answer": None}], ".jsonl", r"data rows 2\).*--skip-inc"),
        (b"question,answer\nQ,1,000\n", ".csv", "Line 2 .* more cells"),
        ("question,answer\né,1\n".encode("cp1252"), ".csv", "Save it as UTF-8"),
        (b'{"question": "Q", "answer": "1"}\n{"question": \n', ".jsonl", "JSON"),
        (b"question", ".xlsx", "Cannot tell the format"),
    ],
)
def test_where_it_cannot_tell_it_asks_and_keeps_the_old_output(convert, tmp_path, content, suffix, message):
    shutil.copy(RELEASED, tmp_path / "out.parquet")
    with pytest.raises(ValueError, match=message):
        convert(content, suffix)
    assert (tmp_path / "out.parquet").read_bytes() == RELEASED.read_bytes() and len(list(tmp_path.iterdir())) == 2


def test_flags_name_the_columns_and_skipped_rows_are_counted(convert, capsys):
    rows = [{"text": "Q", "result": "1", "how": "Add."}, {"text": "R", "result": "", "how": ""}]
    assert convert(rows, question=["text"], answer="result", solution=["how"], skip_incomplete=True) == [
        ("Q", "1", "Add.")
    ]
    assert "2 read, 1 written, 0 of them without a solution, 1 skipped" in capsys.readouterr().out


@pytest.mark.parametrize("label", ["Total", "TOTALS:", "Grand Total", "Sub-total", "Sum", "Average", "Total Result"])
@pytest.mark.parametrize(("delimiter", "suffix"), [(",", ".csv"), ("\t", ".tsv")])
def test_a_row_of_totals_is_no_problem(convert, capsys, label, delimiter, suffix):
    lines = ["question|answer", "Total of 1 and 2?|3", f"{label}|$3.00", "Sum|Addition", f"{label}|3"]
    table = "\n".join(lines).replace("|", delimiter).encode()
    with pytest.raises(ValueError, match=r"totals.*data rows 2, 4\).*--skip-incomplete"):
        convert(table, suffix)
    assert convert(table, suffix, skip_incomplete=True) == [("Total of 1 and 2?", "3", ""), ("Sum", "Addition", "")]
    assert "2 skipped for a spreadsheet's totals" in capsys.readouterr().out


def test_raw_deepmath_in_a_difficulty_band(tmp_path, monkeypatch):
    rows = [
        {"question": f"Q{n}", "final_answer": "1", "difficulty": n / 2, "r1_solution_1": "S", "r1_solution_2": "T"}
        for n in range(20)
    ]
    (tmp_path / "hub").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "hub" / "train.parquet")
    monkeypatch.setitem(
        sources.ALIASES, "deepmath", str(tmp_path / "hub")
    )  # `datasets` reads a folder as it does the hub
    prepare("deepmath", tmp_path / "out.parquet", Options(difficulty=[5, 6]))
    assert [row["extra_info"] for row in written(tmp_path)] == [
        {"index": n, "problem": f"Q{n}", "solution": "S"} for n in (10, 11, 12)
    ]
    with pytest.raises(ValueError, match="--split with one of: train"):
        prepare("deepmath", tmp_path / "out.parquet", Options(split="test"))


@pytest.mark.parametrize("name", sources.PAPER_FILES)
def test_the_papers_data_sets_keep_their_benchmarks_and_get_our_prompt(tmp_path, monkeypatch, name):
    row = {"data_source": "aime24", "prompt": [{"role": "user", "content": "their wording"}]}
    row |= {"reward_model": {"ground_truth": "4"}, "extra_info": {"problem": "Q", "solution": "S"}}
    (tmp_path / name).mkdir()
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / name / sources.PAPER_FILES[name])
    monkeypatch.setattr(sources, "PAPER_REPOSITORY", str(tmp_path))
    prepare(name, tmp_path / "out.parquet", Options())
    (result,) = written(tmp_path)
    assert (result["data_source"], result["prompt"][0]["content"]) == ("aime24", f"Q\n\n{MATHS_INSTRUCTION}")


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("aliases.jsonl", {}, [("Half of 1?", "0.5")]),
        ("columnar.json", {}, [("2+2?", "4"), ("3+3?", "6")]),
        ("decimal_comma.csv", {}, "--decimal comma"),
        ("decimal_comma.csv", {"decimal": "comma"}, [("Half of 5?", "2.5"), ("9/8 as a decimal?", "1.125")]),
        ("dup_case.csv", {}, "--answer 'answer#1' or"),
        ("dup_case.csv", {"answer": "answer#1"}, [("2+2?", "4")]),
        ("dup_header.csv", {"answer": "answer"}, "--answer 'answer#1' or"),
        ("dup_header.csv", {"answer": "answer#2"}, [("2+2?", "4")]),
        ("hash_after_box.jsonl", {}, [("Two pens cost 3 each. Total?", "6")]),
        ("images.jsonl", {"question": ["problem"]}, "an image"),
        ("instruction_input.jsonl", {}, [("Add these numbers.\n\n3, 4", "7"), ("2+2?", "4"), ("2+3?", "5")]),
        ("na_answers.csv", {}, "data rows 2, 3"),
        ("na_answers.csv", {"skip_incomplete": True}, [("2+2?", "4")]),
        ("options_arc.jsonl", {}, [(PRIME, "B")]),
        ("options_columns.csv", {}, [(f"{PRIME}\nC. 8\nD. 9", "B")]),
        ("options_dict.jsonl", {"question": ["question"]}, [(PRIME, "B")]),
        ("options_dict.jsonl", {"choices": []}, [("Which is prime?", "B")]),
        ("options_minority.jsonl", {}, [(PRIME, "B"), ("2+2?", "4"), ("2+3?", "5")]),
        (
            "quote.tsv",
            {},
            [('"Two plus two, he said. Sum?', "4"), ("3+3?", "6"), ('A 5" nail and a 2 inch one?', "7"), ("4+4?", "8")],
        ),
        ("shards", {}, [("Next day after 1 Jan 2024?", "2024-01-02"), ("Next day after 2 Jan 2024?", "2024-01-03")]),
        ("shards_csv", {}, [("Bond?", "007"), ("10^17+1?", "100000000000000001"), ("Half of 5?", "2.5")]),
        ("shards_named", {}, [("1+2?", "3"), ("1+1?", "2")]),
        ("shards_named/*.jsonl", {}, [("1+2?", "3"), ("1+1?", "2")]),
        ("sharegpt.jsonl", {}, [("2+2?", "4")]),
        ("table.jsonl", {}, "--question table question"),
        ("table.jsonl", {"question": ["table", "question"]}, [("pens | 3\ncups | 4\n\nHow many cups?", "4")]),
        ("table.jsonl", {"question": ["question", "answer"]}, "would show the student"),
        ("title_excel.csv", {}, [("2+2?", "4")]),
        ("two_boxes.jsonl", {}, [("Solve x^2=9.", "3, -3")]),
        ("two_boxes.jsonl", {"boxes": "last"}, [("Solve x^2=9.", "-3")]),
    ],
)
def test_awkward_files_are_read_rightly_or_asked_about(tmp_path, name, options, expected):
    arguments = str(CASES / name), tmp_path / "out.parquet", Options(**options)
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            prepare(*arguments)
    else:
        prepare(*arguments)
        rows = written(tmp_path)
        assert [(row["extra_info"]["problem"], row["reward_model"]["ground_truth"]) for row in rows] == expected
        assert [row["extra_info"]["index"] for row in rows] == list(range(len(rows)))


@pytest.mark.parametrize(
    "fields",
    [
        {"choices": ["4", "7"], "answer": "7"},
        {"choices": ["4", "7"], "answer": 2},
        {"choices": ["(a) 4", "(b) 7"], "answer": "(b)"},
        {"choices": [{"label": "1", "text": "4"}, {"label": "2", "text": "7"}], "answerKey": "2"},
        {"options": "['4', '7']", "answer": "B) 7"},
        {"options": "['4' '7']", "answer": "B"},
        {"options": "a ) 4 , b ) 7", "correct": "b"},
        {"Option 1": 4, "Option 2": 7, "Option 3": None, "answer": "B"},
        {"question": PRIME, "choices": ["4", "7"], "answer": "B"},
    ],
)
def test_choices_in_any_layout_become_lettered_lines(convert, tmp_path, fields):
    assert convert([{"question": "Which is prime?", **fields}]) == [(PRIME, "B", "")]
    assert written(tmp_path)[0]["prompt"][0]["content"] == f"{PRIME}\n\n{CHOICE_INSTRUCTION}"


def test_all_rows_decide_where_an_index_starts(convert):
    def letters(indexes, **options):
        rows = [{"question": "Q", "choices": ["x", "y", "z"], "answer": index} for index in indexes]
        return "".join(answer for _, answer, _ in convert(rows, **options))

    assert letters([1] * 600 + [0]) == "B" * 600 + "A"
    assert letters([1, 3]) == "AC"
    assert letters([1, 2], choice_answer="from-0") == "BC"


def test_the_right_choice_is_mixed_among_its_distractors(convert):
    rows = convert([{"question": f"Q{n}", "correct_answer": f"yes{n}", "distractor1": f"no{n * n}"} for n in range(20)])
    assert all(f"{answer}. yes" in question for question, answer, _ in rows)
    assert {answer for _, answer, _ in rows} == {"A", "B"}


def test_a_list_of_answers_is_graded_as_the_flag_says(convert):
    def scores(reading):
        ((_, truth, _),) = convert([{"question": "Q", "answers": ["Paris", "Lutetia"]}], answer_list=reading)
        return [compute_score("", f"\\boxed{{{given}}}", truth)["score"] for given in ("Lutetia", "Lutetia, Paris")]

    assert (scores("any"), scores("all")) == ([1, 0], [0, 1])


def test_a_users_own_reward_gets_its_tests_and_columns(convert, tmp_path, capsys):
    tests = ["assert f(1, 2) == 3", "assert f(0, 0) == 0"]
    rows = [{"prompt": "Q", "tests": tests, "limits": {"seconds": n}, "mixed": [n, "x"], "url": "u"} for n in (1, 2)]
    converted = convert(rows, answer="tests", answer_list="json", keep=["tests", "limits", "mixed"])
    assert json.loads(converted[0][1]) == tests
    extra = written(tmp_path)[1]["extra_info"]
    assert (extra["tests"], extra["limits"], extra["mixed"]) == (tests, {"seconds": 2}, '[2, "x"]')
    assert "Columns left out: url." in capsys.readouterr().out


def test_solutions_that_begin_late_are_kept(convert):
    rows = [{"question": "Q", "answer": "1"}] * 600 + [{"question": "Q", "answer": "1", "solution": "Add."}]
    assert convert(rows) == [("Q", "1", "")] * 600 + [("Q", "1", "Add.")]


@pytest.mark.parametrize(
    "document",
    [
        {"question": {"0": "Q", "1": "R"}, "answer": {"0": 1, "1": 2}},
        {"version": 1, "data": [{"question": "Q", "answer": 1}, {"question": "R", "answer": 2}]},
        {"q1": {"question": "Q", "answer": 1}, "q2": {"question": "R", "answer": 2}},
    ],
)
def test_json_documents_of_other_shapes(convert, document):
    assert convert(document, ".json") == [("Q", "1", ""), ("R", "2", "")]


def test_a_folders_files_are_read_each_on_its_own_and_its_test_split_stays_apart(tmp_path, capsys):
    folder = tmp_path / "set"
    folder.mkdir()
    (folder / "a.csv").write_text("problem,answer\nQ,1\n")
    (folder / "b.jsonl.gz").write_bytes(gzip.compress(b'{"question": "R", "answer": 2}\n' * 2))
    (folder / "test-00.jsonl").write_text('{"question": "S", "answer": 3}')
    for split, problems in [(None, ["Q", "R", "R"]), ("test", ["S"])]:
        prepare(str(folder), tmp_path / "out.parquet", Options(split=split))
        assert [row["extra_info"]["problem"] for row in written(tmp_path)] == problems
    assert "Not read: test-00.jsonl (--split test)" in capsys.readouterr().out


def test_out_replaces_neither_the_source_nor_a_file_of_another_kind(tmp_path):
    own = Path(shutil.copy(RELEASED, tmp_path / "own.parquet"))
    for source in (own, tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(ValueError, match="the source itself"):
            prepare(str(source), own, Options())
    raw, text = tmp_path / "raw.parquet", tmp_path / "text.parquet"
    pq.write_table(pa.table({"question": ["Q"]}), raw)
    text.write_text("notes")
    for out in (raw, text):
        before = out.read_bytes()
        with pytest.raises(ValueError, match="is not a file that gift-verl prepare wrote"):
            prepare(str(own), out, Options())
        assert out.read_bytes() == before


def test_a_file_of_the_first_release_is_graded_and_prepared_again_unchanged(tmp_path):
    rows = list(parquet_rows(RELEASED))
    for row, given in zip(rows, ["4", "-3, 3", "Bo is a knave, Al is a knight"], strict=True):
        assert compute_score("", f"\\boxed{{{given}}}", row["reward_model"]["ground_truth"])["score"] == 1
    shutil.copy(RELEASED, tmp_path / "out.parquet")
    prepare(str(RELEASED), tmp_path / "out.parquet", Options())
    assert written(tmp_path) == rows
