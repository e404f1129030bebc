"""Which files each version of a job is given, from a revision or from a patch."""

import os
import shutil

import pytest

from compiletui.errors import CompiletuiError
from compiletui.profiling.runs.versions import patch, revision
from tests.versions.repositories import committed, everything_in, git, write

ODD_NAME = 'sub/a "größe" b.py'
FILES = {"train.py": "lr = 1\nrun()\n", "sub/train.py": "lr = 1\nrun()\n", ODD_NAME: "x\n"}
PATCH = "--- a/train.py\n+++ b/train.py\n@@ -1,2 +1,2 @@\n-lr = 1\n+lr = 2\n run()\n"
GIT_PATCH = f"diff --git a/train.py b/train.py\n{PATCH}"
EDITED = (b"lr = 1\nrun()\n", b"lr = 2\nrun()\n")


@pytest.fixture
def repo(tmp_path):
    return committed(tmp_path / "repo", FILES | {"gone.py": "old\n", "run.sh": "true\n"})


def contents(changes, root):
    return {
        str(file.path.relative_to(root)): tuple(each.content for each in file.given())
        for file in changes.files
    }


def refusal(function, *arguments):
    with pytest.raises(CompiletuiError) as raised:
        function(*arguments)
    assert "\n" not in str(raised.value)
    return raised.value.code, str(raised.value)


def patched(text, folder, root=None):
    file = folder.parent / "edit.patch"
    file.write_bytes(text.encode() if isinstance(text, str) else text)
    return contents(patch.changes_by(file, folder), root or folder)


def test_every_kind_of_change_is_found_from_a_subfolder_and_nothing_is_written(repo):
    write(repo, {"train.py": "stashed\n"})
    git(repo, "stash", "-q")
    write(repo, {"train.py": EDITED[1], ODD_NAME: "y\n", "new.py": "new\n", "data.bin": "data"})
    git(repo, "add", "new.py")
    (repo / "gone.py").unlink()
    (repo / "run.sh").chmod(0o700)
    os.utime(repo / "sub/train.py", (1, 1))
    before = everything_in(repo)

    changes = revision.changes_since("HEAD", repo / "sub")

    assert contents(changes, repo) == {
        "train.py": EDITED,
        ODD_NAME: (b"x\n", b"y\n"),
        "new.py": (None, b"new\n"),
        "gone.py": (b"old\n", None),
        "run.sh": (b"true\n", b"true\n"),
    }
    (script,) = (file for file in changes.files if file.path.name == "run.sh")
    assert [each.mode for each in script.given()] == [0o600, 0o700]
    assert changes.before == f"HEAD ({git(repo, 'rev-parse', 'HEAD').decode()[:7]})"
    assert everything_in(repo) == before


def test_an_older_revision_in_a_linked_worktree(repo, tmp_path):
    git(repo, "worktree", "add", "-q", tmp_path / "linked")
    write(tmp_path / "linked", {"train.py": EDITED[1]})
    git(tmp_path / "linked", "commit", "-qam", "second")
    for name in ("HEAD~1", ":/first"):
        changes = revision.changes_since(name, tmp_path / "linked")
        assert contents(changes, tmp_path / "linked") == {"train.py": EDITED}


def test_a_revision_is_read_as_a_checkout_would_write_it(tmp_path):
    files = {".gitattributes": "*.py text eol=crlf\n", "a.py": "1\r\n", "b.py": "1\r\n"}
    repo = committed(tmp_path / "repo", files)
    write(repo, {"a.py": "2\r\n", "b.py": "1\r\n"})
    assert contents(revision.changes_since("HEAD", repo), repo) == {"a.py": (b"1\r\n", b"2\r\n")}


def test_a_copied_checkout_with_a_link_and_untracked_files_has_no_difference(repo, tmp_path):
    (repo / "link").symlink_to("./sub/")
    git(repo, "add", "link")
    git(repo, "commit", "-qm", "link")
    copy = shutil.copytree(repo, tmp_path / "copy", symlinks=True)
    write(copy, {"untracked.py": "x"})
    assert refusal(revision.changes_since, "HEAD", copy)[0] == "no-difference"

    (copy / "link").unlink()
    (copy / "link").symlink_to("train.py")
    code, message = refusal(revision.changes_since, "HEAD", copy)
    assert (code, "link is a symbolic link" in message) == ("unsupported-change", True)


def test_a_changed_submodule_is_refused_and_an_unchanged_one_is_not(repo):
    inner = committed(repo / "inner", {"layer.py": "1\n"})
    git(repo, "add", "inner")
    git(repo, "commit", "-qm", "inner")
    write(repo, {"train.py": EDITED[1], "inner/untracked": "x"})
    os.utime(inner / "layer.py", (1, 1))
    before = everything_in(repo)
    assert contents(revision.changes_since("HEAD", repo), repo) == {"train.py": EDITED}
    assert everything_in(repo) == before
    write(inner, {"layer.py": "2\n"})
    assert "inner is a submodule" in refusal(revision.changes_since, "HEAD", repo)[1]


def test_what_keeps_a_revision_from_being_read_is_named(repo, tmp_path, monkeypatch):
    for name in ("nope", "--all", "", "HEAD:train.py", "HEAD~5"):
        assert refusal(revision.changes_since, name, repo)[0] == "unknown-revision"
    empty = tmp_path / "empty"
    empty.mkdir()
    assert refusal(revision.changes_since, "HEAD", empty)[0] == "no-repository"
    git(empty, "init", "-q")
    assert "has no commit yet" in refusal(revision.changes_since, "HEAD", empty)[1]
    monkeypatch.setenv("PATH", str(empty))
    assert refusal(revision.changes_since, "HEAD", repo)[0] == "no-git"


def test_a_patch_adds_deletes_and_renames_without_touching_the_checkout(repo):
    git(repo, "mv", ODD_NAME, "moved.py")
    git(repo, "rm", "-q", "gone.py")
    write(repo, {"train.py": EDITED[1], "new/deep.py": "new\n", "blob": b"\0\1"})
    (repo / "run.sh").chmod(0o755)
    git(repo, "add", "-A")
    text = git(repo, "diff", "--cached", "--binary", "-M")
    git(repo, "reset", "-q", "--hard")
    before = everything_in(repo)
    assert patched(text, repo) == {
        "train.py": EDITED,
        ODD_NAME: (b"x\n", None),
        "moved.py": (None, b"x\n"),
        "gone.py": (b"old\n", None),
        "new/deep.py": (None, b"new\n"),
        "blob": (None, b"\0\1"),
        "run.sh": (b"true\n", b"true\n"),
    }
    assert everything_in(repo) == before


def test_a_patchs_paths_start_where_git_apply_takes_them_to_or_else_at_the_other_place(repo):
    def found(text):
        (repo.parent / "p").write_text(text)
        return list(contents(patch.changes_by(repo.parent / "p", repo / "sub"), repo))

    assert found(GIT_PATCH) == ["train.py"]
    assert found(PATCH) == ["sub/train.py"]
    assert found(PATCH.replace("/train", "/sub/train")) == ["sub/train.py"]
    (repo / "train.py").unlink()
    assert found(GIT_PATCH) == ["sub/train.py"]


@pytest.mark.parametrize(
    "text",
    [
        GIT_PATCH.encode("utf-8-sig"),
        GIT_PATCH.replace("\n", "\r\n").encode("utf-16"),
        GIT_PATCH.replace("\n", "\r\n"),
        GIT_PATCH.removesuffix("\n"),
        "".join(f"\x1b[1m{line}\x1b[m\n" for line in GIT_PATCH.splitlines()),
        GIT_PATCH.replace("a/", "").replace("b/", ""),
    ],
)
def test_a_patch_as_people_save_it_outside_any_repository(tmp_path, text):
    write(tmp_path / "job", FILES)
    assert patched(text, tmp_path / "job") == {"train.py": EDITED}


def test_a_patched_file_keeps_its_line_endings(tmp_path):
    before, after = (content.replace(b"\n", b"\r\n") for content in EDITED)
    write(tmp_path / "job", {"train.py": before})
    assert patched(PATCH, tmp_path / "job") == {"train.py": (before, after)}


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("\n", "no-difference", "is empty"),
        ("hello\n", "patch-does-not-apply", "No valid patches"),
        (PATCH.replace(" run()", " walk()"), "patch-does-not-apply", "train.py:1"),
        (PATCH.replace("train", "absent"), "patch-does-not-apply", "absent.py: No such file"),
        (PATCH.replace("/train", "/../train"), "patch-does-not-apply", "lies outside"),
        (PATCH.replace("1\n+lr = 2", "0\n+lr = 1"), "patch-does-not-apply", "already applied"),
        (PATCH.replace("lr = 2", "lr = 1"), "no-difference", "changes no file"),
    ],
)
def test_a_patch_that_cannot_be_used_gets_one_line(repo, text, code, words):
    found, message = refusal(patched, text, repo)
    assert found == code
    assert words in message
