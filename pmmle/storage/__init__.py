"""Files: writing one without risk to the last, and the format of a saved fit."""

from pmmle.storage.files import replacing

__all__ = ["replacing"]
