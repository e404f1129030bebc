"""Saying how a process ended."""

import re
import signal

_STATES_AN_ERROR = re.compile(r"^[\w.]*(Error|Exception)\b|\berror: ", re.IGNORECASE)
_LONGEST_LINE = 300
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)


def exit_message(code: int, output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    message = f"the command {describe_exit(code)}"
    if not lines:
        return message
    errors = [line for line in lines[-20:] if _STATES_AN_ERROR.search(line)]
    last = (errors or lines)[-1]
    return f"{message}: {last[:_LONGEST_LINE]}"


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    if -code == signal.SIGKILL:
        return "was killed (SIGKILL), which usually means that the machine ran out of memory"
    names = {number.value: number.name for number in signal.Signals}
    cause = f"{names.get(-code, f'signal {-code}')} ({signal.strsignal(-code)})"
    if -code in _CRASHES:
        return f"crashed with {cause}"
    return f"was ended by {cause}"
