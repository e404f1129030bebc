"""Makes uploads to the Hugging Face Hub do nothing, and leaves downloads alone.

The Hub's only switch, HF_HUB_OFFLINE, stops both. Checked on huggingface_hub 0.36 and 2.8.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

_COMMITS = (
    "create_commit",
    "upload_file",
    "upload_folder",
    "delete_file",
    "delete_files",
    "delete_folder",
)
"""The methods of `HfApi` that return a commit."""
_OTHER_WRITES = (
    "upload_large_folder",
    "preupload_lfs_files",
    "permanently_delete_lfs_files",
    "copy_files",
    "delete_repo",
    "move_repo",
    "update_repo_settings",
    "update_repo_visibility",
    "super_squash_history",
    "create_branch",
    "delete_branch",
    "create_tag",
    "delete_tag",
    "create_bucket",
    "delete_bucket",
    "move_bucket",
    "batch_bucket_files",
)
_NO_COMMIT = "0" * 40


def patch_api(hf_api: Any) -> None:
    created: set[str] = set()

    def url_of(arguments: dict[str, Any]) -> str:
        repo_id = arguments["repo_id"]
        if "/" not in repo_id:
            repo_id = arguments["self"].get_full_repo_name(repo_id, token=arguments.get("token"))
        prefix = hf_api.constants.REPO_TYPES_URL_PREFIXES.get(arguments.get("repo_type"), "")
        return f"{hf_api.constants.ENDPOINT}/{prefix}{repo_id}"

    def create_repo(arguments: dict[str, Any]) -> Any:
        url = hf_api.RepoUrl(url_of(arguments))
        created.add(url.repo_id)
        return url

    def commit(arguments: dict[str, Any]) -> Any:
        info = hf_api.CommitInfo(
            commit_url=f"{url_of(arguments)}/commit/{_NO_COMMIT}",
            commit_message=arguments.get("commit_message") or "",
            commit_description=arguments.get("commit_description") or "",
            oid=_NO_COMMIT,
        )
        if not arguments.get("run_as_future"):
            return info
        future: Future[Any] = Future()
        future.set_result(info)
        return future

    for name in _OTHER_WRITES:
        _replace(hf_api, name, lambda arguments: None)
    for name in _COMMITS:
        _replace(hf_api, name, commit)
    _replace(hf_api, "create_repo", create_repo)
    _treat_as_empty(created)


def patch_cards(repocard: Any) -> None:
    """Before it pushes a model card, the library posts it to the Hub to have it checked."""
    repocard.RepoCard.validate = lambda *args, **kwargs: None


def _replace(hf_api: Any, name: str, answer: Callable[[dict[str, Any]], Any]) -> None:
    """Replaces a method of `HfApi`, and the function of that name, if this version has them."""
    method = getattr(hf_api.HfApi, name, None)
    if method is None:
        return
    signature = inspect.signature(method)

    @functools.wraps(method)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        # The method's decorators accept keywords that its signature lacks.
        return answer({**signature.bind_partial(*args).arguments, **kwargs})

    setattr(hf_api.HfApi, name, replacement)
    setattr(hf_api, name, getattr(hf_api.api, name))


def _treat_as_empty(created: set[str]) -> None:
    """Makes a repository that was never really created look empty, rather than missing.

    `push_to_hub` of transformers and of timm creates one, and then asks it for its README.md.
    """
    downloads: Any = importlib.import_module("huggingface_hub.file_download")
    errors = importlib.import_module("huggingface_hub.utils")
    get_metadata = downloads.get_hf_file_metadata
    no_such_file = getattr(downloads, "RemoteEntryNotFoundError", errors.EntryNotFoundError)

    @functools.wraps(get_metadata)
    def get_metadata_or_no_file(url: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return get_metadata(url, *args, **kwargs)
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
            if not any(f"/{repo_id}/resolve/" in url for repo_id in created):
                raise
            message = f"{url} does not exist: compiletui holds uploads back unless --in-place."
            raise no_such_file(message, response=error.response) from error

    downloads.get_hf_file_metadata = get_metadata_or_no_file
