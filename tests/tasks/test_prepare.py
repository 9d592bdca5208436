import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gift_verl.tasks import sources
from gift_verl.tasks.prepare import LOGIC_INSTRUCTION, MATHS_INSTRUCTION, Options, prepare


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
        ([{"question": "Q", "answer": "A", "choices": ["1", "2"]}], ".jsonl", "'choices' may hold a part"),
        ([{"instruction": "Solve.", "input": "Q", "answer": "1"}], ".jsonl", "'input' may hold a part"),
        ([{"prompt": "<|im_start|>user\nQ", "answer": "1"}], ".jsonl", "chat markup"),
        ([{"question": "Q", "answer": "1"}, {"question": "R", "answer": None}], ".jsonl", r"data rows 2\).*--skip-inc"),
        (b"question,answer\nQ,1,000\n", ".csv", "does not fit its first line"),
        ("question,answer\né,1\n".encode("cp1252"), ".csv", "Save it as UTF-8"),
        (b'{"question": "Q", "answer": "1"}\n{"question": \n', ".jsonl", "JSON"),
        (b"question", ".xlsx", "Cannot tell the format"),
    ],
)
def test_where_it_cannot_tell_it_asks_and_keeps_the_old_output(convert, tmp_path, content, suffix, message):
    (tmp_path / "out.parquet").write_text("old")
    with pytest.raises(ValueError, match=message):
        convert(content, suffix)
    assert (tmp_path / "out.parquet").read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_flags_name_the_columns_and_skipped_rows_are_counted(convert, capsys):
    rows = [{"text": "Q", "result": "1", "how": "Add."}, {"text": "R", "result": "", "how": ""}]
    assert convert(rows, question=["text"], answer="result", solution=["how"], skip_incomplete=True) == [
        ("Q", "1", "Add.")
    ]
    assert "2 read, 1 written, 0 of them without a solution, 1 skipped" in capsys.readouterr().out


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
