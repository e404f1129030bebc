"""Gives an older recording the part of its command line that is ours."""

from dataclasses import replace

from compiletui.profiling.records.plan import Plan


def with_own_command(plan: Plan) -> Plan:
    if plan.script is None or plan.script.own_command:
        return plan
    own_command = plan.command.partition(" -- ")[0]
    return replace(plan, script=replace(plan.script, own_command=own_command))
