"""Masking secrets in free text: output, errors, and the reasons that the compiler gives.

Every pattern begins with a literal, which lets `re` scan about a gigabyte a second.
"""

import functools
import json
import os
import re
import urllib.parse
from collections.abc import Iterator

from compiletui.profiling.masking import known, signs
from compiletui.profiling.masking.spans import Span, replaced

_SHORTEST_SECRET = 4
"""A shorter value would match too much ordinary text."""
_DISTINCTIVE_LENGTH = 12
"""A shorter secret is masked only as a whole word, so that `test` leaves `latest` alone."""
_LONGEST_NAME = 64
_END_OF_NAME = rb"""(?:\\?["']\]?|\])?"""
_QUOTED = rb""" ?(?:==?|:) ?\\?(?:"(?P<double>[^"\\\n]{6,})|'(?P<single>[^'\\\n]{6,}))"""
_BARE = rb"""(?:=|: )(?![-+]?[\d.]+\b)(?P<bare>[^\s"'\\;&|,(){}\[\]<>]{6,}+)(?![(\[])"""
_VALUE = _END_OF_NAME + b"(?:" + _QUOTED + b"|" + _BARE + b")"
_NAME_ENDINGS = (*signs.SECRET_WORDS, *signs.SHORT_WORDS)
_NAMED = [re.compile(ending.encode() + _VALUE) for ending in _NAME_ENDINGS]
_NAME = re.compile(rb"[\w.-]*\Z")
_AFTER_A_SIGN = (
    re.compile(rb"""://[^/\s:@"']*:([^/\s"'{}]+)@"""),
    re.compile(rb"""://([^/\s:@"'{}]{8,}):?@"""),
    re.compile(rb"ignature=([\w%+/=-]{16,})"),
    re.compile(rb"Bearer ([\w.~+/=-]{8,})"),
    re.compile(rb"uthorization: Basic ([\w+/=-]{8,})"),
    re.compile(rb"PRIVATE KEY-----((?:[\w\s+/=]|\\n){40,})"),
)
_WELL_KNOWN = [re.compile(pattern.encode()) for pattern in signs.WELL_KNOWN_TOKENS]


def masked(text: str) -> str:
    data = text.encode(errors="surrogatepass")
    return masked_bytes(data).decode(errors="surrogatepass")


def masked_bytes(data: bytes) -> bytes:
    """Masks the known secrets, and whatever its name or its form shows to be one."""
    found = [*_known_spans(data, known.secrets()), *named_spans(data), *_spans_by_form(data)]
    return replaced(data, found)


def unmistakable_spans(data: bytes) -> list[Span]:
    """The secrets that can be masked even in code: no ordinary word is among them."""
    secrets = frozenset(each for each in known.secrets() if not signs.is_ordinary_word(each))
    return [*_known_spans(data, secrets), *_spans_by_form(data)]


def _known_spans(data: bytes, secrets: frozenset[str]) -> Iterator[Span]:
    for secret in _spellings(secrets):
        start = data.find(secret)
        while start >= 0:
            end = start + len(secret)
            is_whole_word = _begins_a_word(data, start) and not data[end : end + 1].isalnum()
            if is_whole_word or len(secret) >= _DISTINCTIVE_LENGTH:
                yield start, end
            start = data.find(secret, end)


@functools.lru_cache(maxsize=2)
def _spellings(secrets: frozenset[str]) -> set[bytes]:
    """Each secret as it is, and as `repr`, JSON and a URL write it. Its lines count too."""
    spellings = set()
    for secret in secrets:
        quoted = urllib.parse.quote(os.fsencode(secret), safe="")
        spellings |= {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quoted}
        spellings.add(urllib.parse.unquote(secret))
        spellings |= {line for line in secret.splitlines() if len(line) >= _DISTINCTIVE_LENGTH}
    return {os.fsencode(each) for each in spellings if len(each) >= _SHORTEST_SECRET}


def named_spans(data: bytes) -> Iterator[Span]:
    """The values in `name=value`, `name: value` and the like, where the name is a secret's."""
    lowered = data.lower()
    for ending, pattern in zip(_NAME_ENDINGS, _NAMED, strict=True):
        for found in pattern.finditer(lowered):
            name_end = found.start() + len(ending)
            before = data[max(0, name_end - _LONGEST_NAME) : name_end]
            name = _NAME.findall(before)[0].decode()
            start, end = found.span(found.lastgroup or 0)
            if signs.is_secret_in_text(name, data[start:end].decode(errors="replace")):
                yield start, end


def _spans_by_form(data: bytes) -> Iterator[Span]:
    for pattern in _AFTER_A_SIGN:
        yield from (found.span(1) for found in pattern.finditer(data))
    for pattern in _WELL_KNOWN:
        yield from (f.span() for f in pattern.finditer(data) if _begins_a_word(data, f.start()))


def _begins_a_word(data: bytes, start: int) -> bool:
    """A colour code or an escaped newline may end in a letter just before the word."""
    before = data[max(0, start - 8) : start]
    return not before[-1:].isalnum() or re.search(rb"(\x1b\[[\d;]*m|\\[nt])\Z", before) is not None
