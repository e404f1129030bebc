"""Finding the secrets inside one value, such as a URL, a connection string or a JSON object."""

import re

from compiletui.profiling.masking import signs
from compiletui.profiling.masking.spans import Span, merged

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


def secrets_in(text: str) -> list[str]:
    """Those in any text, which may be prose or code, as an environment variable's value may."""
    return [text[start:end] for start, end in merged(spans_in(text, is_argument=False))]


def spans_in(text: str, is_argument: bool = True) -> list[Span]:
    spans = [found.span(1) for pattern in _BY_FORM for found in pattern.finditer(text)]
    for found in _NAMED_INSIDE.finditer(text):
        group = found.lastgroup or 0
        value = found[group]
        is_url_user = text.endswith("://", 0, found.start())
        is_reference = value.startswith("$") or signs.is_plain_value(value)
        if is_argument:
            is_secret = signs.is_secret_name(found["name"])
        else:
            is_secret = signs.is_secret_in_text(found["name"], value)
        if is_secret and not (is_url_user or is_reference):
            spans.append(found.span(group))
    return spans
