"""Finding tokens and passwords in a command line, so that they are never saved in a run."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from compiletui.profiling.masking import MASK, embedded, known, signs
from compiletui.profiling.masking.spans import Span, merged

_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_ASSIGNMENT = re.compile(r"(?P<name>[\w.+/~-]+)=(?P<value>.*)", re.DOTALL)
_TAKES_CODE = re.compile(r"-[a-z]{0,3}c")
_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"';&|<>()])+""")
_SECRET_LETTERS = ("-p", "-P", "-k", "-K")
_SCHEDULERS = ("srun", "salloc", "sbatch")
"""Their own `-p` names a partition."""
_USER_OPTIONS = ("-u", "--user")
_ONE_TOKEN = re.compile(r"[\w+/=.-]+")
_GENERATED_LENGTH = 20
"""From this length on, a mix of letters and digits is taken as a key under any name."""
_GENERATED_LENGTH_AFTER_A_LETTER = 12
"""An option of one letter says nothing of its value, so less is enough there."""


def masked(arguments: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The arguments with their secrets masked, and those secrets.

    A secret is the value of an option or variable with a name such as `token` or `pw`, the
    credentials in a URL, a word that has the form of a key, or a secret of the environment. So
    `--hf-token abc` is masked, while `--tokenizer gpt2` and `--max-tokens 8` are not.
    """
    words, secrets = [], []
    from_environment = known.in_environment()
    in_scheduler = bool(arguments) and Path(arguments[0]).name in _SCHEDULERS
    for before, word in zip(("", *arguments), arguments, strict=False):
        in_scheduler = in_scheduler and not word.endswith(".py")
        option = "" if in_scheduler and before in _SECRET_LETTERS else before
        spans = merged([*_secret_spans(option, word), *_spans_of(from_environment, word)])
        secrets += [word[start:end] for start, end in spans]
        for start, end in reversed(spans):
            word = word[:start] + MASK + word[end:]
        words.append(word)
    return tuple(words), tuple(dict.fromkeys(each for each in secrets if each != MASK))


def masked_text(arguments: Sequence[str]) -> str:
    """The command as one line that is safe to save or show."""
    return shlex.join(masked(arguments)[0])


def _secret_spans(before: str, word: str) -> list[Span]:
    """Where the secrets are in `word`, which follows the word `before`."""
    if _TAKES_CODE.fullmatch(before) and re.search(r"\s", word):
        return merged([*_spans_in_shell_code(word), *embedded.spans_in(word)])
    is_value = _OPTION.fullmatch(before) and not word.startswith("--")
    assignment = _ASSIGNMENT.fullmatch(word)
    if is_value and signs.is_secret_name(before):
        name, start = before, 0
    elif assignment and assignment["value"].strip("="):
        name, start = assignment["name"], assignment.start("value")
    elif re.fullmatch(r"-[A-Za-z]\w+", word) and not word[1:].isalpha():
        name, start = word[:2], 2  # The value is attached, as in `-pSECRET`.
    else:
        name, start = before if is_value else "", 0
    if _is_secret(name, word[start:]):
        return [(start, len(word))]
    if name in _USER_OPTIONS and (login := re.fullmatch(r"[^:/]+:([^/].*)", word[start:])):
        return [(start + login.start(1), len(word))]
    return merged(embedded.spans_in(word))


def _spans_of(secrets: Iterable[str], word: str) -> Iterator[Span]:
    """A secret of the environment is known under any name, as in `--login $MY_TOKEN`."""
    for secret in secrets:
        if not signs.is_ordinary_word(secret):
            yield from (found.span() for found in re.finditer(re.escape(secret), word))


def _is_secret(name: str, value: str) -> bool:
    if signs.is_secret_name(name):
        is_pin = value.isdigit() and len(value) > 3
        return is_pin or not signs.is_plain_value(value)
    if signs.is_plain_value(value) or value.endswith((".py", ".sh")) or "://" in value:
        return False
    if name in _SECRET_LETTERS:
        return not value.startswith(("-", "/", "./", "~"))
    if name == "-m" or not _ONE_TOKEN.fullmatch(value) or value.startswith(("/", "./", "--")):
        return False
    if re.fullmatch(r"-[A-Za-z]", name):
        return signs.looks_generated(value, _GENERATED_LENGTH_AFTER_A_LETTER)
    return signs.looks_generated(value, _GENERATED_LENGTH)


def _spans_in_shell_code(code: str) -> list[Span]:
    spans, before = [], ""
    for found in _SHELL_WORD.finditer(code):
        word = re.sub(r"""^(["'])(.*)\1$""", r"\2", found[0], flags=re.DOTALL)
        offset = found.start() + found[0].index(word)
        for start, end in _secret_spans(before, word):
            secret = word[start:end].strip("\"'")
            if secret and not secret.startswith("$"):
                start = offset + word.index(secret, start)
                spans.append((start, start + len(secret)))
        before = word
    return spans
