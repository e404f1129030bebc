"""How the views of kernels, and views with two sides, are laid out as tables."""

from compiletui.profiling.views.table import View
from compiletui.tui.explorer.subject import ShownSide, Subject
from compiletui.tui.tables.layouts import default_layout
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.toolkit.drawing.spans import Line, line, squeeze
from compiletui.tui.toolkit.drawing.style import Style

_LONGEST_TITLE = 15
_SUMMED = ("before_us", "after_us", "delta_us")

KERNELS = TableLayout(
    ("step_us", "share", "bar", "step_calls", "mean_us", "family", "short_name"),
    optional=("step_calls", "mean_us", "bar", "family"),
    bar="step_us",
    sorted_by="step_us",
)


def two_sided(subject: Subject, name: str = "label", *after: str) -> TableLayout:
    """Lays out a view with times on both sides. `after` names further columns of text."""
    first, second = side_titles(subject)
    return TableLayout(
        (name, "before_us", "after_us", "delta_us", "bar", "before_kernels", *after),
        optional=(*after, "bar", "before_kernels"),
        name=name,
        bar="delta_us",
        titles={
            "before_us": first,
            "after_us": second,
            "before_kernels": "kernels",
            "after_kernels": "kernels after",
        },
        helps={
            "before_us": "The baseline's time per step.",
            "after_us": "The time per step that is compared with it.",
            "before_kernels": "Kernels per step, before → after.",
        },
        painters={"before_kernels": kernel_counts},
        summed=_SUMMED,
        merged=("after_kernels",),
    )


def of(view: View, subject: Subject) -> TableLayout:
    names = {column.name for column in view.columns}
    if names >= {"label", *_SUMMED}:
        return two_sided(subject, "label", *(["shapes"] if "shapes" in names else []))
    return KERNELS if view.name == "kernels" else default_layout(view)


def kernel_counts(rows: ViewRows, row: int, width: int) -> Line:
    """Draws `before → after`. A kernel shared by rows counts in part, so counts are rounded."""
    before, after = rows.value(row, "before_kernels"), rows.value(row, "after_kernels")
    if before is None or after is None:
        return []
    first, second = (f"{n:.0f}" if n >= 0.5 or n == 0 else "<1" for n in (before, after))
    return line(first, (" → ", Style.FAINT), second.ljust(3))


def side_titles(subject: Subject) -> tuple[str, str]:
    """Names the sides briefly enough for columns. The breadcrumb has their names in full."""
    whole = (
        subject.names.get(ShownSide.BEFORE, subject.names[ShownSide.AFTER]),
        subject.names[ShownSide.AFTER],
    )
    if max(map(len, whole)) <= _LONGEST_TITLE:
        return whole
    before, after = (profile.backend for profile in subject.comparison.profiles)
    if before and after and before.name != after.name:
        return squeeze(before.name, _LONGEST_TITLE), squeeze(after.name, _LONGEST_TITLE)
    return "before", "after"
