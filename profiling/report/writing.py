"""Filling the templates. Every value passes through the escaping of its format."""

import functools
import re
from importlib import metadata
from pathlib import Path

import jinja2
from markupsafe import Markup

from compiletui.nouns import counted
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.report import contents, source
from compiletui.profiling.report.contents import Report
from compiletui.profiling.report.progress import ProgressPart
from compiletui.profiling.sources.opening import Source
from compiletui.profiling.trace.decode.scan import Progress
from compiletui.profiling.trace.output import writing
from compiletui.profiling.views import formats, units

ENDINGS = (".html", ".htm", ".md")

_MOST_SECTIONS_IN_MARKDOWN = 4
_MENTION = re.compile(r"((?<!\w)[#@]\w+)")


def export_report(
    opened: Source,
    selection: Selection,
    path: Path,
    force: bool = False,
    progress: Progress | None = None,
) -> None:
    most = _MOST_SECTIONS_IN_MARKDOWN if _is_markdown(path) else contents.MOST_SECTIONS
    write_report(contents.of_source(opened, selection, most, progress), path, force)


def write_report(report: Report, path: Path, force: bool = False) -> None:
    """Writes Markdown if the name ends in `.md`, and otherwise HTML."""
    is_markdown = _is_markdown(path)
    name = "report.md.jinja" if is_markdown else "report.html.jinja"
    template = _environment(is_markdown).get_template(name)
    text = template.render(report=report, version=metadata.version("compiletui"))
    with writing(path, force=force) as file:
        file.write(text.encode(errors="replace"))


def notebook_html(report: Report) -> str:
    """The head of the report, as a part of someone else's page. Its styles reach nothing else."""
    return _fragment("notebook.html.jinja", report=report)


def progress_html(part: ProgressPart, elapsed_s: float) -> str:
    return _fragment("progress.html.jinja", part=part, elapsed_s=elapsed_s)


def as_text(text: str) -> str:
    """HTML that shows just this text."""
    return Markup('<div class="tex2jax_ignore mathjax_ignore">{}</div>').format(text)


def _fragment(name: str, **values: object) -> str:
    # A file's name can hold a lone surrogate, which a kernel could not send.
    return _environment(False).get_template(name).render(values).encode(errors="replace").decode()


@functools.cache
def _environment(is_markdown: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=not is_markdown,
        finalize=_as_markdown if is_markdown else _on_one_line,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "counted": counted,
        "fenced": _fenced,
        "tokenized": source.tokenized,
    }
    return environment


def _is_markdown(path: Path) -> bool:
    return path.suffix.lower() == ".md"


def _on_one_line(value: object) -> object:
    return units.printable(value) if type(value) is str else value


def _as_markdown(value: object) -> str:
    """In a pull request, `#4` would link to an issue and `@name` would notify someone."""
    if isinstance(value, Markup):
        return value
    parts = _MENTION.split(str(value))
    return "".join(f"`{p}`" if n % 2 else formats.markdown_text(p) for n, p in enumerate(parts))


def _fenced(code: str, language: str = "python") -> Markup:
    """A block of code, inside a fence that is longer than any run of backticks in it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return Markup(f"{fence}{language}\n{code.rstrip()}\n{fence}")
