"""The signs by which a secret is recognised: its name, or its own form."""

import os
import re

SECRET_WORDS = ("token", "password", "passwd", "passphrase", "secret", "credential", "credentials")
"""A name that ends in one of these is a secret's, even with no separator, as `PGPASSWORD` is."""
SHORT_WORDS = ("key", "auth", "authorization", "cookie", "pass", "pwd", "pw", "pat", "sig")
"""These count only as a name's whole last word, so that `monkey` and `bypass` do not."""
WELL_KNOWN_TOKENS = (
    r"hf_[A-Za-z0-9]{16,}",
    r"gh[pousr]_[A-Za-z0-9]{16,}",
    r"github_pat_\w{20,}",
    r"glpat-[\w-]{20,}",
    r"sk-[\w-]{20,}",
    r"xox[abprs]-[\w-]{10,}",
    r"wandb_v1_\w{20,}",
    r"A[KS]IA[A-Z0-9]{16,}",
    r"AIza[\w-]{30,}",
    r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+",
)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_JOINED_KEY = re.compile(r"(api|access|secret|private|auth|account|license)key")
_SURE_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|pwd?"
    r"|(api|access|secret|private|auth|account|license|hf|hub|wandb|github)(key|token))$"
)
_LONGEST_WORD_WITH_DIGITS = 8
"""Such as `bfloat16` or `resnet50`."""
_HARMLESS = {
    "token": "bos eos eot pad unk sep cls mask stop per start end next last first image special",
    "key": "sort label input output target text image metric loss data column cache state index",
    "pass": "forward backward first second single multi custom pre post per",
}
"""For a last word, the words before it that make it a term of machine learning."""
_SWITCHES = ("none", "null", "true", "false", "yes", "no", "on", "off", "auto", "default")
_NUMBER = re.compile(r"[-+]?(\d{1,7}|\d*\.\d+|[\d.]+e[-+]?\d{1,3})", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    """True for `HF_TOKEN`, `--pw` and `openaiKey`. False for `--max-tokens` and `eos_token`."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words:
        return False
    last = words[-1]
    if len(words) > 1 and words[-2] in _HARMLESS.get(last, "").split():
        return False
    return last.endswith(SECRET_WORDS) or last in SHORT_WORDS or bool(_JOINED_KEY.search(last))


def is_secret_in_text(name: str, value: str) -> bool:
    """Whether `name = value`, found in code or in output, gives a secret.

    There, short words have other uses: "missing key: layer1.bias", `token = "<pad>"`. So under
    such a name the value must look like a key too.
    """
    if not value or is_setting(value) or not is_secret_name(name):
        return False
    if _SURE_NAME.search(re.sub(r"[\W_]", "", name.lower())):
        return True
    return looks_generated(value, _LONGEST_WORD_WITH_DIGITS + 1)


def is_ordinary_word(value: str) -> bool:
    """A password such as `test` or `model` cannot be told from the same word in code or a path."""
    return len(value) < 4 or (value.isalpha() and value.islower() and len(value) < 12)


def is_plain_name(value: str) -> bool:
    """Whether it is spelled as a setting's value is: `train`, `gelu_new` or `bfloat16`."""
    return re.fullmatch(r"([a-z]{0,11}\d{0,3}[_-]){0,3}[a-z]{0,11}\d{0,3}", value) is not None


def is_plain_value(value: str) -> bool:
    """Whether it is a switch, a small number or a file's path, none of which is itself a secret."""
    # `Path.exists` would raise for a value that is too long to be a path.
    return not value or is_setting(value) or ("\0" not in value and os.access(value, os.F_OK))


def is_setting(value: str) -> bool:
    return value.lower() in _SWITCHES or _NUMBER.fullmatch(value) is not None


def looks_generated(value: str, length: int) -> bool:
    """Whether it has an unbroken run of `length` characters that mixes letters with digits."""
    runs = re.findall(rf"[A-Za-z0-9]{{{length},}}", value)
    return any(not run.isalpha() and not run.isdigit() for run in runs)
