"""Files: writing one without risk to the last, and the format of a saved fit."""

from pmmle.storage.files import destination, write_file

__all__ = ["destination", "write_file"]
