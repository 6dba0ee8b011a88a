"""Downloads public archives into the user's cache, and checks them against their published SHA-256."""

import tempfile
import zipfile
from pathlib import Path

from nli_jax.errors import InputError

TIMEOUT_SECONDS = 5


def fetch_zip(url: str, sha256: str, advice: str, members: list[str] | None = None) -> Path:
    """Returns the folder in which an archive's `members`, or all, are unpacked. `advice` ends an error's message."""
    import platformdirs
    import pooch

    cache = platformdirs.user_cache_path("nli-jax") / "downloads" / sha256[:16]
    unpacked = cache / "-".join(members or ["all"]).replace("/", "-")
    if unpacked.is_dir():
        return unpacked
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS)
    try:
        archive = pooch.retrieve(url, f"sha256:{sha256}", "archive.zip", cache, downloader=downloader)
    except OSError as error:
        raise InputError(f"could not download {url} ({type(error).__name__}); {advice}") from error
    except ValueError as error:
        raise InputError(f"{url} does not have its published checksum, so it was not kept; {advice}") from error
    with zipfile.ZipFile(archive) as opened, tempfile.TemporaryDirectory(dir=cache) as scratch:
        opened.extractall(Path(scratch, "files"), members or [name for name in opened.namelist() if _is_data(name)])
        Path(scratch, "files").rename(unpacked)
    return unpacked


def _is_data(name: str) -> bool:
    """Tells data from the macOS icon files in the corpora's archives, whose names Windows refuses."""
    return "__MACOSX" not in name and "\r" not in name
