"""Finding tokens and passwords in a command line, so that they are never saved in a run."""

import re
import shlex
from collections.abc import Sequence

from compiletui.profiling.masking import MASK, signs

_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_ASSIGNMENT = re.compile(r"(?P<name>[\w.+/~-]+)=(?P<value>.*)", re.DOTALL)
_TAKES_CODE = re.compile(r"-[a-z]{0,3}c")
_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"';&|<>()])+""")
_NAMED_INSIDE = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]+)(?:["']?\s*[=:]\s*)(?!//|Bearer\s|Basic\s)"""
    r"""(?=(?:"(?P<double>[^"]+)"|'(?P<single>[^']+)'|(?P<bare>[^\s"';&|,})]+)))"""
)
_BY_FORM = (
    re.compile(r"://[^/\s:@]*:([^/\s]+)@"),
    re.compile(r"(?:https?|wss?)://([^/\s:@]+):?@"),
    re.compile(r"[?&][\w-]*[Ss]ignature=([^&\s\"']+)"),
    re.compile(r"://(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)"),
    re.compile(r"\b(?:Bearer|Authorization:\s*Basic)\s+([\w.~+/=-]+)"),
    re.compile(rf"\b({'|'.join(signs.WELL_KNOWN_TOKENS)})"),
)
_SECRET_LETTERS = ("-p", "-P", "-k", "-K")
_USER_OPTIONS = ("-u", "--user")
_ONE_TOKEN = re.compile(r"[\w+/=.-]+")
_GENERATED_LENGTH = 20
"""From this length on, a mix of letters and digits is taken as a key under any name."""
_GENERATED_LENGTH_AFTER_A_LETTER = 12
"""An option of one letter says nothing of its value, so less is enough there."""


def masked(arguments: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The arguments with their secrets masked, and those secrets.

    A secret is the value of an option or variable with a name such as `token` or `pw`, the
    credentials in a URL, or a word that has the form of a key. So `--hf-token abc` is masked,
    while `--tokenizer gpt2` and `--max-tokens 8` are not.
    """
    words, secrets = [], []
    for before, word in zip(("", *arguments), arguments, strict=False):
        spans = _secret_spans(before, word)
        secrets += [word[start:end] for start, end in spans]
        for start, end in reversed(spans):
            word = word[:start] + MASK + word[end:]
        words.append(word)
    return tuple(words), tuple(dict.fromkeys(each for each in secrets if each != MASK))


def masked_text(arguments: Sequence[str]) -> str:
    """The command as one line that is safe to save or show."""
    return shlex.join(masked(arguments)[0])


def secrets_inside(text: str) -> list[str]:
    """The secrets in a text such as a URL, a connection string or a JSON object."""
    return [text[start:end] for start, end in _merged(_spans_inside(text))]


def _secret_spans(before: str, word: str) -> list[tuple[int, int]]:
    """Where the secrets are in `word`, which follows the word `before`."""
    if _TAKES_CODE.fullmatch(before) and re.search(r"\s", word):
        return _merged([*_spans_in_shell_code(word), *_spans_inside(word)])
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
    return _merged(_spans_inside(word))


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


def _spans_in_shell_code(code: str) -> list[tuple[int, int]]:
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


def _spans_inside(text: str) -> list[tuple[int, int]]:
    spans = [found.span(1) for pattern in _BY_FORM for found in pattern.finditer(text)]
    for found in _NAMED_INSIDE.finditer(text):
        group = found.lastgroup or 0
        value = found[group]
        is_url_user = text.endswith("://", 0, found.start())
        is_reference = value.startswith("$") or signs.is_plain_value(value)
        if signs.is_secret_name(found["name"]) and not (is_url_user or is_reference):
            spans.append(found.span(group))
    return spans


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
