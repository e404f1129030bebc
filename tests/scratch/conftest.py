import subprocess

import pytest

from tests.scratch.conditions import PROGRAMS


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    """A C program that makes one file operation. Beside it, `static` is the same without a libc."""
    folder = tmp_path_factory.mktemp("native")
    for name, flags in {"native": [], "static": ["-static"]}.items():
        subprocess.run(["cc", *flags, "-o", folder / name, PROGRAMS / "native.c"], check=True)
    return folder / "native"
