"""The command line with brief timing, which no flag offers: `python -P brief.py ARGUMENTS...`.

By default a cell samples for 3 seconds, and for up to 30 while its verdict is in doubt.
"""

import functools

from compiletui.cli.app import main
from compiletui.profiling.records.plan import Settings
from compiletui.profiling.runs import planning, recording


def shorten_timing(set_attribute):
    for module in (planning, recording):
        set_attribute(module, "Settings", functools.partial(Settings, timing_s=0.05))


if __name__ == "__main__":
    shorten_timing(setattr)
    main()
