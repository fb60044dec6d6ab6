"""Model files import this at their top, and use it only when they are asked for pretrained weights."""

from __future__ import annotations

from dy2static.ir.errors import user_error

__all__ = ["get_weights_path_from_url"]


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """Raises `NotImplementedError`: this package never uses the network."""
    raise user_error(NotImplementedError, f"nothing is downloaded; fetch {url} yourself, and load it with `load`")
