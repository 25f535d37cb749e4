"""CURVE keys, kept in ZeroMQ's certificate files."""

from __future__ import annotations

import re
from os import PathLike

_Z85_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


def public_key(path: str | PathLike[str]) -> bytes:
    """The key in a `.key` file. Raises ValueError, naming the file, if there is none."""
    return _load(path)[0]


def key_pair(path: str | PathLike[str]) -> tuple[bytes, bytes]:
    """The public and secret keys in a `.key_secret` file."""
    public, secret = _load(path)
    if secret is None:
        raise ValueError(f"{path} has no secret key; give the .key_secret file from `vidmill keygen`")
    return public, secret


def _load(path: str | PathLike[str]) -> tuple[bytes, bytes | None]:
    from zmq.auth import load_certificate  # it imports asyncio, which most clients never need

    try:
        keys = load_certificate(path)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read a key from {path}: {error}; `vidmill keygen` makes keys") from None
    if not all(key is None or _Z85_KEY.fullmatch(key) for key in keys):
        raise ValueError(f"the key in {path} is damaged; copy the file again")
    return keys
