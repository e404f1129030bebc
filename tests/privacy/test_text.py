"""Secrets in output, errors, source files and traces."""

import ast
import json

import pytest

from compiletui.profiling.masking import code, known, text

SECRET = "MadeUp0123456"


@pytest.mark.parametrize(
    "line",
    [
        "Namespace(lr=0.1, db_password='SECRET')",
        '{"config": {"apiKey": "SECRET"}}',
        "hub_token: SECRET",
        "cloning https://me:SECRET@example.com/x.git",
        "GET https://example.com/a?token=SECRET&part=1",
        "Authorization: Bearer SECRET",
        "> Authorization: Basic SECRET",
        "self.config['password'] == 'SECRET'",
    ],
)
def test_an_unknown_secret_is_found_by_its_name_or_place(line):
    assert text.masked(line.replace("SECRET", SECRET)) == line.replace("SECRET", "***")


@pytest.mark.parametrize(
    "line",
    [
        "loss per token: 3.141592, tokens/s=123456789",
        "Missing key: layer1.0.weight, eos_token='<|endoftext|>'",
        "next token: Whereas, hub_token=None, password: False",
        "token = tokenizer(text)",
        "git@github.com:me/x.git and https://example.com:8080/a@b",
    ],
)
def test_ordinary_output_is_kept(line):
    assert text.masked(line) == line


def test_the_environments_secrets_are_masked_in_any_spelling(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("export OTHER_KEY='FromDotEnv'\nNAME=plain\n")
    monkeypatch.setenv("DB_PASSWORD", 'a"b/c d')
    monkeypatch.setenv("DATABASE_URL", "postgres://me:InsideAUrl@db/x")
    printed = r"""a"b/c d, a\"b/c d, a%22b%2Fc%20d, InsideAUrl, FromDotEnv, plain"""
    assert text.masked(printed) == "***, ***, ***, ***, ***, plain"


def test_variables_that_only_look_like_secrets(tmp_path):
    variables = {
        "PWD": "/gone",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "true",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path),
        "TOKENIZERS_PARALLELISM": "something",
        "HF_TOKEN_READ": SECRET,
    }
    assert known.secret_variables(variables) == ["HF_TOKEN_READ"]


def test_source_keeps_its_lines_and_its_code():
    source = """\
é = {"db": {"password": "Made" + "Up"}, "act": "gelu"}
API_KEY = ("Made"
           "Up")
parser.add_argument("--pw", default="MadeUp")
secret = os.getenv("MY_SECRET", "MadeUp")  # or https://me:MadeUp@example.com
def f(x, password=b"MadeUp", key="weight"):
    token = next(x)
    return g(token=token, hf_token=os.environ["HF_TOKEN"], url=f"a://{x}:{token}@b")
"""
    masked = code.masked_python(source)
    assert "Made" not in masked
    assert "Up" not in masked
    assert masked.splitlines()[6:] == source.splitlines()[6:]
    assert all(kept in masked for kept in ('"gelu"', '"weight"', '"MY_SECRET"'))
    assert len(ast.parse(masked).body) == len(ast.parse(source).body)


def test_the_opening_docstring_goes_and_lines_keep_their_numbers():
    source = '#!/bin/python\n"""Run it so:\n\n  t.py abc\n"""\nx = "abc"\n'
    assert code.without_opening_docstring(source).splitlines()[1::4] == [
        '"""Not saved."""',
        'x = "abc"',
    ]
    for other in ("", "x = 1\n", '"a".join(x)\n'):
        assert code.without_opening_docstring(other) == other


def test_a_trace_is_masked_only_inside_its_strings(monkeypatch):
    monkeypatch.setenv("PIN_PASSWORD", "123456789")
    monkeypatch.setenv("DB_PASSWORD", "name")
    trace = {"name": 'a "pin" 123456789', "ts": 123456789}
    masked = json.loads(code.masked_json(json.dumps(trace).encode()))
    assert masked == {"name": 'a "pin" ***', "ts": 123456789}
