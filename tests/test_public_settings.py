import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from gift_verl.public_settings import HIDDEN, Censor, is_secret, public_settings


@pytest.mark.parametrize(
    "name",
    [
        *("api_key", "apiKey", "key", "judge_key", "keys", "x-api-key", "Authorization", "hf_token", "token"),
        *("password", "client_secret", "AWS_SECRET_ACCESS_KEY", "credentials.user", "OPENAI_KEY_2"),
    ],
)
def test_names_of_secrets(name):
    assert is_secret(f"reward.reward_kwargs.{name}")


@pytest.mark.parametrize("name", ["answer_key", "eos_token", "max_tokens", "tokenizer", "author", "RAY_AUTH_MODE"])
def test_names_that_only_look_alike(name):
    assert not is_secret(f"reward.reward_kwargs.{name}")


def test_what_comes_from_the_environment_stays_a_reference(monkeypatch):
    monkeypatch.setenv("ROOT", "/scratch/me")
    monkeypatch.setenv("N", "8")
    written = {"root": "${oc.env:ROOT}", "n": "${oc.decode:${oc.env:N}}", "api_key": "${oc.env:ABSENT}"}
    config = OmegaConf.create(written | {"files": ["${root}/a"], "m": "${oc.select:n,1}", "lr": 0.1, "copy": "${lr}"})
    expected = {"files": ["${oc.env:ROOT}/a"], "m": written["n"], "lr": 0.1, "copy": 0.1}
    assert public_settings(config) == written | expected


def test_secrets_are_hidden_wherever_they_are():
    config = {
        "mine": "open-sesame",
        "judges": [{"name": "a", "api_key": "${mine}"}],
        "password": 1234,
        "fallback_key": "${oc.env:ABSENT,in-the-clear}",
        "url": "https://me:pw@judge.example/v1?api-key=abc&n=2",
        "ray": {"env_vars": {"JUDGE": "any name at all", "DEBUG": "1"}},
        "unnamed": "sk-" + "A1" * 12,
    }
    assert public_settings(OmegaConf.create(config)) == dict.fromkeys(config, HIDDEN) | {
        "judges": [{"name": "a", "api_key": HIDDEN}],
        "url": f"https://{HIDDEN}@judge.example/v1?api-key={HIDDEN}&n=2",
        "ray": {"env_vars": {"JUDGE": HIDDEN, "DEBUG": "1"}},
    }


@given(st.text("abXY09 '\"\\/+=é", min_size=6).filter(lambda text: len(text.strip()) >= 6))
def test_no_value_of_a_variable_is_written_or_printed(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUDGE", value)
        config = OmegaConf.create({"judge": "${oc.env:JUDGE}", "header": "Basic ${judge}"})
        censor, written = Censor().learn(config), json.dumps(public_settings(config))
    assert written == '{"judge": "${oc.env:JUDGE}", "header": "Basic ${oc.env:JUDGE}"}'
    assert censor(f"({value})") == "($JUDGE)" and censor(repr(value))[1:-1] == "$JUDGE"
