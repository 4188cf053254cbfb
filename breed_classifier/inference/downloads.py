"""Download files that are pinned by hash, and locate their cache directory."""

import hashlib
import os
from pathlib import Path

import platformdirs

from breed_classifier.common.errors import UserError


def get_cache_directory() -> Path:
    """Return the per-user cache directory, which may not exist."""
    default = platformdirs.user_cache_dir("breed-classifier", appauthor=False)
    return Path(os.environ.get("BREED_CLASSIFIER_CACHE") or default)


def get_download_directory() -> Path:
    directory = get_cache_directory()
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def verify_sha256(content: bytes, sha256: str, origin: object) -> bytes:
    if hashlib.sha256(content).hexdigest() != sha256:
        raise UserError(f"{origin} is not the expected file: its SHA-256 differs")
    return content


def fetch_url(url: str, sha256: str) -> bytes:
    import http.client  # slow to import, and seldom needed
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=15) as response:
            return verify_sha256(response.read(64 * 2**20), sha256, url)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {url} ({error})") from error
