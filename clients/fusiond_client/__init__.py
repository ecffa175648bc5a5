"""Publish observations to fusiond and read its decisions."""

from fusiond_client.errors import FusiondError

__all__ = ["FusiondError"]
