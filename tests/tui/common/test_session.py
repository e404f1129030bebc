"""The runner that the TUI keeps between runs."""

import os
import signal

import pytest

from compiletui.profiling.runs.links import ChildLink
from compiletui.tui.common.session import Session
from tests.support import until


@pytest.mark.usefixtures("warm")
def test_a_runner_is_asked_once_while_it_lives_and_replaced_when_it_has_died(monkeypatch):
    asked, ask = [], ChildLink.ask
    monkeypatch.setattr(ChildLink, "ask", lambda link, what: asked.append(link) or ask(link, what))
    session = Session()
    try:
        for _ in range(2):
            session.wait_for_torch(None)
        (link,) = asked
        os.kill(link._process.pid, signal.SIGKILL)
        until(lambda: link.ended)
        session.wait_for_torch(None)
        assert len(set(asked)) == 2
        assert session.runner().ready
    finally:
        session.close()
