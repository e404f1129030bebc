import sys
import threading

from torch import nn

from compiletui.profiling.capture.model import instances


def test_live_modules_are_found_while_another_thread_fills_tuples():
    model, errors, is_over = nn.Linear(1, 1), [], threading.Event()

    def fill_tuples():
        try:
            while not is_over.is_set():
                tuple([each] for each in range(3000))
        except SystemError as error:
            errors.append(error)

    thread, interval = threading.Thread(target=fill_tuples), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        found = [instances.alive(nn.Linear) for _ in range(5)]
    finally:
        is_over.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert all(any(each is model for each in modules) for modules in found)
    assert not errors
