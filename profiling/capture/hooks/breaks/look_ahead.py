"""Traces a function that Dynamo gave up on once more, and steps over each graph break in it.

Nothing runs and nothing is compiled: Dynamo's interpreter works on fake tensors, and is stopped
before it returns. Where it would break the graph, it is given what a mended line would give:

    if h.max() > 50:         one trace takes the branch, and another does not
    n = h.norm().item()      the instruction is traced again, with scalars and shapes captured
    log.debug("%s", n)       the result is unknown, as is all that is computed from it

Checked on torch 2.11 to 2.14.
"""

import contextlib
import copy
import dataclasses
import dis
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.breaks import reading
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent

_MOST_IN_A_LOOP = 10_000
"""A `for` loop ends after so many instructions, so that a deep model takes no longer."""
_MOST_INSTRUCTIONS = 100_000
_CERTAIN = (
    CompileCause.LOGGING,
    CompileCause.DEEPCOPY,
    CompileCause.DISABLED,
    CompileCause.EXPLICIT,
    CompileCause.RECURRENT,
)
"""These depend on what is called, and not on its arguments."""
_COMPUTING = ("CALL", "BINARY_", "UNARY_", "COMPARE_", "CONTAINS_", "FORMAT_", "BUILD_", "LOAD_")


@dataclasses.dataclass
class Outlook:
    """What lies ahead in a function."""

    breaks: list[CompileEvent] = dataclasses.field(default_factory=list)
    guards: list[Any] = dataclasses.field(default_factory=list)
    """Those that its graph would have."""


class _Finished(BaseException):
    """It is no `Exception`, so that none of Dynamo's handlers takes it for a failure."""


def look_ahead(frame: Any) -> Outlook:
    """Call it from Dynamo's callback, whose lock keeps other threads from tracing meanwhile."""
    outlook = Outlook()
    for enters_branches in (False, True):
        stepper = _BreakStepper(outlook, enters_branches)
        # An error only ends the search. It may come from a branch that the job never takes.
        with _isolated(stepper), contextlib.suppress(_Finished, Exception):
            _trace(frame)
        outlook.guards += stepper.guards
        if not stepper.branches:
            break
    return outlook


class _BreakStepper:
    """Takes the place of `step`, with which Dynamo's interpreter traces one instruction."""

    def __init__(self, outlook: Outlook, enters_branches: bool) -> None:
        from torch._dynamo.symbolic_convert import InstructionTranslatorBase

        self._real_step = InstructionTranslatorBase.step
        self._outlook, self._enters_branches = outlook, enters_branches
        self._instructions = 0
        self._loops: dict[tuple[Any, int], int] = {}
        """How many instructions had been traced when each loop's first round ended."""
        self._is_exact = True
        """Whether every value is still as it would be, so that any failure is a true break."""
        self.branches: Counter[tuple[Any, int]] = Counter()
        """How often each jump on data was met."""
        self.guards: Any = ()

    def step(self, tracer: Any) -> bool:
        self.guards = tracer.output.guards
        self._instructions += 1
        if tracer.instruction_pointer is None:
            return False
        instruction = tracer.instructions[tracer.instruction_pointer]
        is_outermost = tracer is tracer.output.root_tx
        if is_outermost and instruction.opname.startswith("RETURN_"):
            raise _Finished
        if self._instructions > _MOST_INSTRUCTIONS:
            raise _Finished
        if not (is_outermost or sources.is_model_code(tracer.f_code.co_filename)):
            return self._real_step(tracer)
        if instruction.opname == "JUMP_BACKWARD" and instruction.target.opname == "FOR_ITER":
            self._end_loop_if_long(tracer)
        before = _Position(tracer)
        try:
            return self._real_step(tracer)
        except Exception as error:
            return self._step_over(before, instruction, error)

    def _end_loop_if_long(self, tracer: Any) -> None:
        from torch._dynamo.variables.base import ValueMutationNew
        from torch._dynamo.variables.lists import ListIteratorVariable

        began = self._loops.setdefault((tracer, tracer.instruction_pointer), self._instructions)
        if self._instructions - began > _MOST_IN_A_LOOP:
            tracer.stack[-1] = ListIteratorVariable([], mutation_type=ValueMutationNew())
            self._is_exact = False

    def _step_over(self, before: "_Position", instruction: Any, error: Exception) -> bool:
        from torch._dynamo.exc import Unsupported, UserError

        is_break = isinstance(error, Unsupported | UserError)
        is_break &= not reading.is_raised_by_program(error)
        if not is_break and self._is_exact:
            raise error
        is_jump = "JUMP" in instruction.opname
        cause = self._report(error, is_jump) if is_break else None
        tracer = before.restore()
        if is_jump:
            return self._take_branch(tracer, instruction, cause)
        self._is_exact &= cause is CompileCause.LOGGING
        if cause is CompileCause.RECURRENT or (cause and reading.is_captured_by_setting(error)):
            with _capturing(tracer), contextlib.suppress(Exception):
                return self._real_step(tracer)
            before.restore()
        results = _result_count(instruction)
        if results is None:
            raise error
        _skip(tracer, instruction, results, cause)
        return True

    def _report(self, error: Exception, is_jump: bool) -> CompileCause | None:
        """Once a value is made up, only the breaks that cannot follow from that are reported."""
        event = reading.break_event(str(error), error, None)
        is_certain = is_jump or event.cause in _CERTAIN or reading.is_captured_by_setting(error)
        if not (self._is_exact or is_certain):
            return None
        if event.cause is not CompileCause.LOGGING and "UnknownVariable" in str(error):
            return None
        self._outlook.breaks.append(dataclasses.replace(event, hidden=True))
        return event.cause

    def _take_branch(self, tracer: Any, instruction: Any, cause: CompileCause | None) -> bool:
        """A jump goes the other way each time that it is met, which ends any `while` loop."""
        from torch._dynamo.variables import ConstantVariable

        place = tracer.f_code, tracer.instruction_pointer
        jumps = (self.branches[place] + self._enters_branches) % 2 == 0
        self.branches[place] += 1
        if cause is CompileCause.ASSERTION:
            jumps = True
        tracer.stack[-1] = ConstantVariable.create(jumps == ("IF_TRUE" in instruction.opname))
        return self._real_step(tracer)


class _Position:
    """Where an interpreter stood before an instruction."""

    def __init__(self, tracer: Any) -> None:
        self._tracer, self._stack = tracer, list(tracer.stack)
        self._pointer, self._keywords = tracer.instruction_pointer, tracer.kw_names

    def restore(self) -> Any:
        tracer = self._tracer
        tracer.stack[:] = self._stack
        tracer.instruction_pointer, tracer.kw_names = self._pointer, self._keywords
        return tracer


def _skip(tracer: Any, instruction: Any, results: int, cause: CompileCause | None) -> None:
    """Goes on as if the instruction had given unknown results. A deep copy gives its original."""
    from torch._dynamo.variables.misc import UnknownVariable

    depth = len(tracer.stack) + _stack_effect(instruction)
    values = [UnknownVariable() for _ in range(results)]
    if cause is CompileCause.DEEPCOPY and instruction.opname == "CALL" and instruction.arg == 1:
        values = tracer.stack[-1:]
    tracer.stack[depth - results :] = values
    tracer.instruction_pointer += 1
    tracer.kw_names = None


def _result_count(instruction: Any) -> int | None:
    """How many values it pushes, or None if it does more than compute them."""
    name = instruction.opname
    if name in ("STORE_ATTR", "STORE_SUBSCR"):
        return 0
    if name == "UNPACK_SEQUENCE":
        return int(instruction.arg)
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        return 1 + _stack_effect(instruction)
    return 1 if name.startswith(_COMPUTING) else None


def _stack_effect(instruction: Any) -> int:
    effect = dis.stack_effect(instruction.opcode, instruction.arg)
    if sys.version_info < (3, 12) and instruction.opname == "CALL":
        return effect + dis.stack_effect(dis.opmap["PRECALL"], instruction.arg)
    return effect


@contextlib.contextmanager
def _capturing(tracer: Any) -> Iterator[None]:
    shapes = tracer.output.shape_env
    allowed = {"allow_scalar_outputs": True, "allow_dynamic_output_shape_ops": True}
    captured = ("capture_scalar_outputs", "capture_dynamic_output_shape_ops", "allow_rnn")
    with (
        mock.patch.object(shapes, "settings", dataclasses.replace(shapes.settings, **allowed)),
        torch._dynamo.config.patch(dict.fromkeys(captured, True)),
    ):
        yield


@contextlib.contextmanager
def _isolated(stepper: _BreakStepper) -> Iterator[None]:
    """Keeps the trace out of Dynamo's metrics, its counters and its memory of changing sizes."""
    from torch._dynamo import pgo, symbolic_convert, utils
    from torch._dynamo.variables import TensorVariable
    from torch._guards import CompileContext, compile_context

    metrics = utils.get_metrics_context()
    replacements: tuple[tuple[object, str, object], ...] = (
        (symbolic_convert.InstructionTranslatorBase, "step", lambda tracer: stepper.step(tracer)),
        (symbolic_convert.InstructionTranslatorBase, "log_graph_break", _do_nothing),
        (symbolic_convert.InstructionTranslator, "should_compile_partial_graph", _do_nothing),
        (TensorVariable, "_warn_capture_scalar_outputs", _do_nothing),
        (pgo, "_CODE_STATE", defaultdict(pgo.CodeState)),
        (metrics, "_on_exit", _do_nothing),
    )
    counters = copy.deepcopy(utils.counters)
    with contextlib.ExitStack() as stack:
        stack.callback(utils.counters.update, counters)
        stack.callback(utils.counters.clear)
        for owner, name, value in replacements:
            stack.enter_context(mock.patch.object(owner, name, value))
        stack.enter_context(compile_context(CompileContext(None)))
        stack.enter_context(metrics)
        yield


def _trace(frame: Any) -> None:
    from torch._dynamo import convert_frame
    from torch._dynamo.bytecode_transformation import transform_code_object
    from torch._dynamo.symbolic_convert import SpeculationLog
    from torch._dynamo.variables.torch_function import torch_function_mode_stack_state_mgr as modes

    def trace(instructions: Any, options: Any) -> Any:
        scope = frame.f_code, frame.f_globals, frame.f_locals, frame.f_builtins, frame.closure
        return convert_frame.trace_frame(
            *scope,
            _do_nothing,
            list(modes.stack),
            False,
            SpeculationLog(),
            instructions,
            options,
            frame_state={},
        )

    with modes:
        transform_code_object(frame.f_code, trace)


def _do_nothing(*_: Any, **__: Any) -> Any:
    return None
