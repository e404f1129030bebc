"""A notebook that runs, cell by cell, in a real Jupyter kernel."""

import ast
import contextlib
import textwrap

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from tests.support import PATIENCE_S


class Notebook(NotebookClient):
    def __init__(self):
        # With no folders to look in, the kernel is this Python's own.
        manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        empty = nbformat.v4.new_notebook()
        super().__init__(empty, manager, timeout=PATIENCE_S, startup_timeout=PATIENCE_S)
        self.allow_errors, self.shutdown_kernel = True, "immediate"
        self.redrawn = []
        """The HTML of each output that replaced another."""

    def process_message(self, message, cell, index):
        if message["msg_type"] == "update_display_data":
            self.redrawn.append(message["content"]["data"]["text/html"])
        return super().process_message(message, cell, index)

    def cell(self, code, raises=None):
        """Adds a cell and runs it. Returns its outputs."""
        cell = nbformat.v4.new_code_cell(textwrap.dedent(code).lstrip("\n"))
        self.nb.cells.append(cell)
        self.execute_cell(cell, len(self.nb.cells) - 1)
        errors = [output for output in cell.outputs if output.output_type == "error"]
        tracebacks = "\n".join(line for error in errors for line in error.traceback)
        assert [error.ename for error in errors] == ([raises] if raises else []), tracebacks
        return cell.outputs

    def value(self, expression):
        return ast.literal_eval(self.cell(f"print(repr({expression}))")[-1].text)


@contextlib.contextmanager
def running_notebook(folder):
    """Its kernel is killed at the end, as for lack of memory, and so cleans nothing up."""
    notebook = Notebook()
    with notebook.setup_kernel(cwd=str(folder), cleanup_kc=True):
        yield notebook
