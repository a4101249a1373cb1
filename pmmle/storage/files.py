"""Writing a file without risk to the one that it replaces."""

import os
import shutil
import tempfile
from pathlib import Path

from pmmle.core.errors import InputError


def destination(path: str | os.PathLike[str]) -> Path:
    """Return the file that `path` stands for, or refuse what a new file must not replace."""
    given = Path(path).expanduser()
    is_folder = given.is_dir() or os.fspath(path).endswith(("/", os.sep))
    if is_folder or (given.exists() and not given.is_file()):
        kind = "a folder" if is_folder else "a pipe, a socket or a device"
        raise InputError(f"{path} is {kind}. Give the name of an ordinary file to write.")
    target = given.resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Create it.")
    return target


def write_file(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    """Write a draft beside `path`, which takes its place only once it is complete."""
    target = destination(path)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".pmmle-") as folder:
        draft = Path(folder, target.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # Some file systems report a full disk only now.
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
