"""Some edits as new files, and as a diff that `git apply` takes."""

import difflib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compiletui.profiling.candidate import FileEdit
from compiletui.profiling.masking.code import masked_python, without_opening_docstring
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.labels import SourceLocation

_NO_LINE_BREAK = b"\n\\ No newline at end of file\n"


@dataclass(frozen=True)
class Patch:
    """The new content of each file that some edits change."""

    contents: dict[UserFile, bytes] = field(repr=False)

    @classmethod
    def of(cls, edits: Sequence[Edit]) -> "Patch":
        """Raises if they do not go together."""
        rewriter = SourceRewriter([edit.name for edit in edits])
        for edit in edits:
            edit.rewrite(rewriter)
        contents = rewriter.results()
        for file, content in contents.items():
            try:
                compile(content, file.path.name, "exec", dont_inherit=True)
            except SyntaxError as error:
                raise CannotEditError(f"{file.path.name} would not parse: {error.msg}") from error
        return cls(contents)

    @property
    def files(self) -> tuple[FileEdit, ...]:
        return tuple(FileEdit(file.path.resolve(), new) for file, new in self.contents.items())

    def original_lines(self, path: str | None, line: int) -> range:
        """What a line of an edited file stands for. One that was only added stands for none."""
        for file, new in self.contents.items():
            if str(file.path) != path:
                continue
            # A line that was only moved into a block is still the same line.
            before, after = (list(map(bytes.lstrip, _lines(text))) for text in (file.content, new))
            matcher = difflib.SequenceMatcher(None, before, after, False)
            for change, old_start, old_end, start, end in matcher.get_opcodes():
                if start < line <= end and change == "equal":
                    return range(line + old_start - start, line + old_start - start + 1)
                if start < line <= end:
                    return range(old_start + 1, old_end + 1)
        return range(line, line + 1)

    def original_line(self, path: str | None, line: int) -> int | None:
        """None unless that line of the edited file stands for exactly one."""
        lines = self.original_lines(path, line)
        return lines[0] if len(lines) == 1 else None

    def original_location(self, edited: SourceLocation) -> SourceLocation:
        """It is empty if the patch wrote that line."""
        if edited.line is None:
            return edited
        line = self.original_line(edited.file, edited.line)
        return SourceLocation() if line is None else replace(edited, line=line)

    def folder(self, directory: Path) -> Path:
        """Where it is to be applied: in `directory`, unless a file lies outside that."""
        paths = [directory.resolve(), *(file.path.resolve().parent for file in self.contents)]
        return Path(os.path.commonpath(paths))

    def diff(self, directory: Path, since: "Patch | None" = None) -> bytes:
        """It has no `diff --git` line, with which paths would start at the repository's root."""
        return self._diff(directory, since, lambda file, content: content)

    def masked_diff(self, directory: Path, since: "Patch | None" = None) -> str:
        """As it may be saved and shown."""

        def masked(file: UserFile, content: bytes) -> bytes:
            text = without_opening_docstring(content.decode(file.module.encoding))
            return masked_python(text).encode()

        return self._diff(directory, since, masked).decode(errors="replace")

    def _diff(
        self, directory: Path, since: "Patch | None", shown: Callable[[UserFile, bytes], bytes]
    ) -> bytes:
        found, folder = [], self.folder(directory)
        for file, new in sorted(self.contents.items(), key=lambda item: item[0].path):
            old = since.contents.get(file, file.content) if since else file.content
            name = os.fsencode(file.path.resolve().relative_to(folder))
            name += b"\t" if b" " in name else b""
            before, after = (_lines(shown(file, content)) for content in (old, new))
            lines = difflib.diff_bytes(
                difflib.unified_diff, before, after, b"a/" + name, b"b/" + name
            )
            for line in lines:
                found.append(line if line.endswith(b"\n") else line + _NO_LINE_BREAK)
        return b"".join(found)


def _lines(content: bytes) -> list[bytes]:
    """Only a line feed ends a line for git."""
    *whole, rest = content.split(b"\n")
    return [*(line + b"\n" for line in whole), *([rest] if rest else [])]
