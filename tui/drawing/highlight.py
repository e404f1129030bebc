"""Python, Triton and C++ source as inked lines."""

from pygments.lexers import get_lexer_by_name
from pygments.token import Token, is_token_subtype

from compiletui.tui.drawing.ink import Ink
from compiletui.tui.drawing.spans import Line

_INKS = (
    (Token.Comment.Preproc, Ink.KEYWORD),
    (Token.Comment, Ink.FAINT),
    (Token.Keyword, Ink.KEYWORD),
    (Token.Operator.Word, Ink.KEYWORD),
    (Token.Literal, Ink.LITERAL),
    (Token.Name.Function, Ink.FUNCTION),
    (Token.Name.Class, Ink.FUNCTION),
    (Token.Name.Decorator, Ink.FUNCTION),
    (Token.Name.Builtin, Ink.FUNCTION),
)


def highlight(source: str, language: str = "python") -> list[Line]:
    """A line for each of the source's, so that line numbers hold."""
    lexer = get_lexer_by_name("cpp" if language in ("cpp", "c++") else "python", stripnl=False)
    lines: list[Line] = [[]]
    for token, text in lexer.get_tokens(source.expandtabs(4)):
        ink = next((ink for kind, ink in _INKS if is_token_subtype(token, kind)), Ink.PLAIN)
        first, *others = text.split("\n")
        lines[-1].append((first, ink))
        lines += [[(other, ink)] for other in others]
    return lines[:-1]
