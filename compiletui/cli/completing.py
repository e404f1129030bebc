"""Shell completion. When a function returns nothing, the shell completes file names instead."""


def workloads(incomplete: str) -> list[str]:
    from compiletui.workloads.catalogue import CATALOGUE

    return list(CATALOGUE)


def suites(incomplete: str) -> list[str]:
    from compiletui.workloads.suites import SUITES

    return list(SUITES)


def backends(incomplete: str) -> list[str]:
    from compiletui.profiling.backends import CATALOGUE

    chosen, comma, _ = incomplete.rpartition(",")
    return [chosen + comma + name for name in CATALOGUE if name not in chosen.split(",")]


def views(incomplete: str) -> list[str]:
    from compiletui.profiling.views.registry import VIEWS

    return list(VIEWS)


def runs(incomplete: str) -> list[str]:
    from compiletui.profiling.runs import store

    if not incomplete:
        return []
    return [store.LAST, *(run.plan.id for run in store.saved())]
