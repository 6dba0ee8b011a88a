"""Constituency parses from stanza, cached on disk."""

import hashlib
import importlib.util
import os
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from nli_jax.base.progress import progress_bar
from nli_jax.errors import InputError
from nli_jax.text.sentence import Sentence

_BATCH = 256
_DOWNLOAD = """python -c "import stanza; stanza.download('en')\""""


class Parser:
    """The English tagger and parser in a folder of stanza's resources.

    Each batch is committed to the cache as it is parsed, so an interrupted job goes on where it stopped.
    """

    def __init__(self, folder: Path) -> None:
        import platformdirs

        self._folder = folder
        files = sorted([*folder.glob("en/constituency/*.pt"), *folder.glob("en/pos/*.pt")])
        stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        name = hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
        self._cache = platformdirs.user_cache_path("nli-jax") / "parses" / f"{name}.v1.sqlite"

    def parse(self, texts: Sequence[str]) -> list[Sentence]:
        self._cache.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._cache, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS parses (text TEXT PRIMARY KEY, brackets TEXT)")
            query = "SELECT text, brackets FROM parses WHERE text = ?"
            known = dict(row for text in texts for row in cache.execute(query, (text,)))
            missing = sorted({text for text in texts if text not in known and text.strip()}, key=lambda t: (len(t), t))
            with progress_bar("parsing", len(missing), " sentences") as bar:
                for start in range(0, len(missing), _BATCH):
                    parsed = self._run(missing[start : start + _BATCH])
                    with cache:
                        cache.executemany("INSERT OR REPLACE INTO parses VALUES (?, ?)", parsed.items())
                    known |= parsed
                    bar.update(len(parsed))
        return [Sentence(text, known.get(text)) for text in texts]

    def _run(self, texts: list[str]) -> dict[str, str]:
        document = self._pipeline([Sentence(text).tokens for text in texts])
        return {text: str(parsed.constituency) for text, parsed in zip(texts, document.sentences, strict=True)}

    @cached_property
    def _pipeline(self) -> Any:
        import stanza

        try:
            return stanza.Pipeline(
                "en",
                processors="tokenize,pos,constituency",
                tokenize_pretokenized=True,
                download_method=None,
                logging_level="ERROR",
                dir=str(self._folder),
            )
        except Exception as error:  # stanza and torch raise many kinds for a missing or damaged model
            reason = re.sub(r"\s+", " ", str(error))[:200]
            raise InputError(f'stanza could not load its model ({reason}); `parser="none"` goes without') from error


def find_parser(name: str | os.PathLike[str] = "auto") -> Parser | None:
    """Finds a parser by name: `stanza` for its English model, `auto` for that if it is installed, or `none`.

    Anything else is a folder of stanza's resources, such as one that `stanza.download` filled.
    """
    if name == "none" or (name == "auto" and importlib.util.find_spec("stanza") is None):
        return None
    require_stanza()
    folder = _default_folder() if name in ("auto", "stanza") else Path(name)
    if any(folder.glob("en/constituency/*.pt")):
        return Parser(folder)
    if name == "auto":
        return None
    raise InputError(f"{folder} has no English constituency model for stanza; get one with: {_DOWNLOAD}")


def require_stanza() -> None:
    if importlib.util.find_spec("stanza") is None:
        raise InputError("parsing needs stanza: run `pip install '.[stanza]'` in the nli-jax folder")


def _default_folder() -> Path:
    from stanza.resources.common import DEFAULT_MODEL_DIR

    return Path(DEFAULT_MODEL_DIR)
