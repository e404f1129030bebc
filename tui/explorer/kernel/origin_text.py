"""Where a kernel came from, and how far it is from the device's limit."""

from compiletui.profiling.analysis.text import ROOT
from compiletui.profiling.views import formats, units
from compiletui.profiling.views.cells.headroom import OVER_THE_LIMIT
from compiletui.profiling.views.table import Kind, View
from compiletui.tui.explorer.kernel.origins import KernelOrigin
from compiletui.tui.toolkit.drawing.charts import gauge
from compiletui.tui.toolkit.drawing.facts import Fact, heading, listed
from compiletui.tui.toolkit.drawing.highlight import highlight
from compiletui.tui.toolkit.drawing.spans import Line, clip, line
from compiletui.tui.toolkit.drawing.style import Style


def source_lines(sources: View | None, width: int, most: int = 99) -> list[Line]:
    """Lists each source line once, with the modules that ran it."""
    if sources is None:
        return []
    modules: dict[tuple[str, str], list[str]] = {}
    for row in formats.records(sources):
        if row["label"]:
            modules.setdefault((row["label"], row["text"] or ""), []).append(row["module"])
    lines = []
    for (label, text), names in list(modules.items())[:most]:
        code = [span for row in highlight(text) for span in row]
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        where = (f"  in {names[0]}{others}" if names != [ROOT] else "", Style.FAINT)
        lines.append(clip(line((f"{label}  ", Style.ACCENT), *code, where), width))
    if len(modules) > most:
        more = (f"  +{len(modules) - most} more", Style.KEY)
        lines[-1] = [*clip(lines[-1], width - len(more[0])), more]
    return lines


def of_limit(share: float | None, bound: str | None, width: int) -> Line:
    """Draws the share of the device's limit. An impossible share gets a question mark."""
    if share is None:
        return []
    if bound == OVER_THE_LIMIT:
        return [(f"{share:.0%}?", Style.WARN)]
    return line(*gauge(share, max(width - 5, 0)), f" {share:4.0%}")


def in_brief(origin: KernelOrigin) -> list[Fact]:
    row = origin.headroom
    if not row.get("achieved"):
        return []
    reaches = row["achieved"]
    if row["bound"] == OVER_THE_LIMIT:
        reaches += f", {row['of_limit']:.0%} of the limit: cache, or a model error"
    elif row["of_limit"] is not None:
        reaches += f", {row['of_limit']:.0%} of the {row['bound']} limit"
    return [("reaches", reaches)]


def in_full(origin: KernelOrigin, width: int) -> list[Line]:
    row, lines = origin.headroom, []
    if sources := source_lines(origin.sources, width):
        lines += [[], heading("From"), *sources]
    if row.get("formula"):
        saving = units.show(row["headroom_us"], Kind.MICROS)
        work = [
            units.show(row["bytes"], Kind.BYTES),
            f"{row['flops']:.3g} FLOP" if row["flops"] else "",
        ]
        facts = [
            *in_brief(origin),
            ("headroom", saving and f"{saving} a step, if it ran at the limit"),
            ("a call", ", ".join(filter(None, work))),
            ("formula", row["formula"]),
            ("device", origin.limits),
        ]
        lines += [[], heading("Headroom"), *listed(facts, width)]
    return lines
