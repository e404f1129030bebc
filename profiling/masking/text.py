"""Masking secrets in free text: output, errors, and the reasons that the compiler gives.

Every pattern begins with a literal, which lets `re` scan about a gigabyte a second.
"""

import functools
import json
import os
import re
import urllib.parse
from collections.abc import Iterator

from compiletui.profiling.masking import MASK, known, signs

_SHORTEST_SECRET = 4
"""A shorter value would match too much ordinary text."""
_DISTINCTIVE_LENGTH = 12
"""A shorter secret is masked only as a whole word, so that `test` leaves `latest` alone."""
_LONGEST_NAME = 64
_END_OF_NAME = rb"""(?:\\?["']\]?|\])?"""
_QUOTED = rb""" ?(?:==?|:) ?\\?(?:"(?P<double>[^"\\\n]{6,})|'(?P<single>[^'\\\n]{6,}))"""
_BARE = rb"""(?:=|: )(?![-+]?[\d.]+\b)(?P<bare>[^\s"'\\;&|,(){}\[\]<>]{6,}+)(?![(\[])"""
_VALUE = _END_OF_NAME + b"(?:" + _QUOTED + b"|" + _BARE + b")"
_NAME_ENDINGS = (*signs.SECRET_WORDS, *signs.SHORT_WORDS, "signature")
_NAMED = [re.compile(ending.encode() + _VALUE) for ending in _NAME_ENDINGS]
_NAME = re.compile(rb"[\w.-]*\Z")
_AFTER_A_SIGN = (
    re.compile(rb"://[^/\s:@]*:([^/\s]+)@"),
    re.compile(rb"://(?!git@)([^/\s:@]{8,}):?@"),
    re.compile(rb"Bearer ([\w.~+/=-]{8,})"),
    re.compile(rb"PRIVATE KEY-----((?:[\w\s+/=]|\\n){40,})"),
)
_WELL_KNOWN = [re.compile(pattern.encode()) for pattern in signs.WELL_KNOWN_TOKENS]


def masked(text: str) -> str:
    data = text.encode(errors="surrogatepass")
    return masked_bytes(data).decode(errors="surrogatepass")


def masked_bytes(data: bytes) -> bytes:
    """Masks the known secrets, and whatever its name or its form shows to be one."""
    return _replaced(data, [*_known_spans(data), *_named_spans(data), *_spans_by_form(data)])


def holds_known_secret(data: bytes) -> bool:
    return any(_known_spans(data))


def _replaced(data: bytes, spans: list[tuple[int, int]]) -> bytes:
    parts, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [data[position:start], MASK.encode()]
        position = max(position, end)
    return b"".join([*parts, data[position:]])


def _known_spans(data: bytes) -> Iterator[tuple[int, int]]:
    for secret in _spellings(known.secrets()):
        start = data.find(secret)
        while start >= 0:
            end = start + len(secret)
            is_whole_word = _begins_a_word(data, start) and not data[end : end + 1].isalnum()
            if is_whole_word or len(secret) >= _DISTINCTIVE_LENGTH or not secret.isalpha():
                yield start, end
            start = data.find(secret, end)


@functools.lru_cache(maxsize=1)
def _spellings(secrets: frozenset[str]) -> set[bytes]:
    """Each secret as it is, and as `repr`, JSON and a URL write it. Its lines count too."""
    spellings = set()
    for secret in secrets:
        quoted = urllib.parse.quote(os.fsencode(secret), safe="")
        spellings |= {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quoted}
        spellings.add(urllib.parse.unquote(secret))
        spellings |= {line for line in secret.splitlines() if len(line) >= _DISTINCTIVE_LENGTH}
    return {os.fsencode(each) for each in spellings if len(each) >= _SHORTEST_SECRET}


def _named_spans(data: bytes) -> Iterator[tuple[int, int]]:
    lowered = data.lower()
    for ending, pattern in zip(_NAME_ENDINGS, _NAMED, strict=True):
        for found in pattern.finditer(lowered):
            name_end = found.start() + len(ending)
            before = data[max(0, name_end - _LONGEST_NAME) : name_end]
            name = _NAME.findall(before)[0].decode()
            start, end = found.span(found.lastgroup or 0)
            if _is_secret(name, ending, data[start:end].decode(errors="replace")):
                yield start, end


def _is_secret(name: str, ending: str, value: str) -> bool:
    if signs.is_setting(value):
        return False
    if ending == "signature":
        return signs.looks_generated(value, _DISTINCTIVE_LENGTH)
    if not signs.is_secret_name(name):
        return False
    if ending in signs.SHORT_WORDS or name.lower() == "token":
        # Text has other uses for these words: "missing key: layer1.bias", "token: Hello".
        is_api_key = re.search(r"(api|access|secret|private)[_.-]?key$", name.lower())
        return bool(is_api_key) or signs.looks_generated(value, 8)
    return True


def _spans_by_form(data: bytes) -> Iterator[tuple[int, int]]:
    for pattern in _AFTER_A_SIGN:
        yield from (found.span(1) for found in pattern.finditer(data))
    for pattern in _WELL_KNOWN:
        yield from (f.span() for f in pattern.finditer(data) if _begins_a_word(data, f.start()))


def _begins_a_word(data: bytes, start: int) -> bool:
    """A colour code or an escaped newline may end in a letter just before the word."""
    before = data[max(0, start - 8) : start]
    return not before[-1:].isalnum() or re.search(rb"(\x1b\[[\d;]*m|\\[nt])\Z", before) is not None
