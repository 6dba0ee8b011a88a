"""Finds a model's files in a folder, or fetches them from the hub one by one, since mirrors often cannot list them."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from nli_jax.checkpoints.manifest import read_json
from nli_jax.errors import InputError

CONFIG = "config.json"
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"
_WEIGHTS_OR_INDEX = "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"


def is_hub_name(name: object) -> bool:
    """Tells whether a name has the form OWNER/NAME or OWNER/NAME@REVISION, and no folder OWNER exists here."""
    return isinstance(name, str) and bool(_HUB_NAME.fullmatch(name)) and not Path(name.partition("/")[0]).exists()


class ModelFiles:
    """A model's files. `folder` is the model's own, or the hub's cached copy of the commit that gave `config`."""

    def __init__(self, name: str | Path) -> None:
        self.name, self.folder, self._absent = name, Path(name), set[str]()
        self.repository, _, revision = str(name).partition("@") if is_hub_name(name) else ("", "", "")
        self.revision = revision or None
        if self.repository:
            try:
                self.folder = self._download(CONFIG, self.revision).parent
            except Exception as error:  # the client raises its HTTP library's errors as well as its own
                raise InputError(f"{name} is not a folder here, and {self._advice(error)}") from error
        self.config = read_json(self.folder / CONFIG)

    def present(self, *files: str) -> list[str]:
        """Returns those of `files` that the model has, and fetches them into `folder` if need be."""
        wanted = [file for file in files if self.repository and not (file in self._absent or self._has(file))]
        if len(wanted) == 1:  # as for weights: in this thread, Ctrl-C stops a long download
            self._fetch(wanted[0])
        elif wanted:
            with ThreadPoolExecutor(len(wanted)) as threads:
                list(threads.map(self._fetch, wanted))
        return list(filter(self._has, files))

    def require(self, file: str) -> None:
        if self.repository and not self._has(file):
            self._fetch(file, required=True)

    def settings(self, file: str) -> dict[str, Any]:
        """Reads an optional JSON file, and returns an empty dict if it is absent."""
        return read_json(self.folder / file) if self.present(file) else {}

    def first_of(self, files: Iterable[str]) -> str | None:
        return next((file for file in files if self.present(file)), None)

    def _has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def _fetch(self, file: str, required: bool = False) -> None:
        """Downloads a file. Weights are fetched last, so if they are cached, a file that cannot be fetched is
        absent."""
        from huggingface_hub.errors import RemoteEntryNotFoundError

        try:
            self._download(file, self.folder.name)
        except Exception as error:
            missing = isinstance(error, RemoteEntryNotFoundError) or _status(error) == 404
            if required or not (missing or any(map(self._has, _WEIGHTS_OR_INDEX)) or self._known_missing(file)):
                raise InputError(f"{self.name}: {file} is needed, and {self._advice(error)}") from error
            self._absent.add(file)

    def _known_missing(self, file: str) -> bool:
        from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self.repository, file, revision=self.folder.name) is not None

    def _download(self, file: str, revision: str | None) -> Path:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils.tqdm import tqdm

        class LateBar(tqdm):
            """Never shows for small files."""

            def __init__(self, *arguments: Any, **settings: Any) -> None:
                super().__init__(*arguments, **settings | {"delay": 2, "leave": False})

        return Path(hf_hub_download(self.repository, file, revision=revision, tqdm_class=LateBar))

    def _advice(self, error: Exception) -> str:
        from huggingface_hub import constants, errors

        page, status = f"https://huggingface.co/{self.repository}", _status(error)
        if constants.HF_HUB_OFFLINE:
            return "it is not in the hub's cache while HF_HUB_OFFLINE is set; unset that to download it once"
        if isinstance(error, errors.GatedRepoError):
            return f"the hub gives it only to those who accept its terms; do so at {page}, then {_LOG_IN}"
        if isinstance(error, errors.RevisionNotFoundError):
            return f"it has no revision {self.revision}; after @ comes a branch, tag or commit from {page}"
        if isinstance(error, errors.RepositoryNotFoundError):
            return f"the hub shows you no such model; check the name, or if it is private, {_LOG_IN}"
        if isinstance(error, errors.RemoteEntryNotFoundError):
            return f"that repository has no {CONFIG}, so it is not a transformers model"
        if status in (401, 403, 404):
            named = "the name and the revision" if self.revision else "the name"
            return f"the hub or its mirror did not give it (HTTP {status}); check {named}, and that you may read it"
        if status is None and isinstance(error, errors.LocalEntryNotFoundError):
            return "the Hugging Face hub could not be reached; check the network, or pass a folder"
        return f"fetching it from the Hugging Face hub failed ({' '.join(str(error.__cause__ or error).split())[:200]})"


def _status(error: BaseException) -> int | None:
    """Returns the HTTP status behind an error. The hub's client wraps a mirror's refusal in an error of its own."""
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)
