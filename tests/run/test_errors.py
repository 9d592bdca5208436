import json

import pytest
from ray.exceptions import RayTaskError

from gift_verl.run.errors import explained, refusals_as_messages


def bare():
    raise AssertionError


def no_file_name():
    raise OSError(22, "Invalid argument")


def not_json():
    json.loads("")


def clear():
    raise ValueError("Set a.\nOr b.")


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (bare, r"AssertionError, from line \d+ of .*test_errors.py: raise AssertionError$"),
        (no_file_name, r"OSError: \[Errno 22\] Invalid argument, from line \d+ of .*test_errors.py"),
        (not_json, r"JSONDecodeError: Expecting value.*test_errors.py: json.loads"),
        (clear, r"Set a.\nOr b.$"),
    ],
)
def test_no_refusal_is_empty_or_nameless(fail, message):
    with pytest.raises(SystemExit, match=f"^Error: {message}"), refusals_as_messages():
        fail()


def test_a_bare_assertion_in_a_worker_is_traced_there():
    trace = 'Traceback:\n  File "engine.py", line 7, in step\n    assert ready\nAssertionError'
    inner = RayTaskError("step", trace, AssertionError()).as_instanceof_cause()
    assert explained(inner) == "AssertionError, from line 7 of engine.py: assert ready"
