"""Saved fits and reports, written where writing fails or must not happen."""

import os
import subprocess
import sys

import pytest

import pmmle
from pmmle.cli import main

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and pipes")

MODEL = """
import pymc as pm
with pm.Model() as model:
    pm.Normal("x", pm.Normal("mu", 0, 10), 1, observed=[9, 10, 11])
"""

# Each prepares `write`, which a first call shows to work.
WRITERS = {
    "save": "write = pmmle.fit(pmmle.Normal(), [1, 2, 4]).save",
    "report": "write = pmmle.compare_bayes(pmmle.fit(pmmle.Poisson(), [1, 2, 4])).report",
    "command": "write = lambda path: main(['model.py', '--no-bayes', '--report', path])",
}
ON_A_FULL_DISK = """
import resource
import pmmle
from pmmle.cli import main

{writer}
write("first")
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for path in "out/old", "out/new":
    try:
        print("returned", write(path))
    except OSError as error:
        print("raised", error.strerror)
"""


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_is_an_error_that_leaves_only_the_old_file(writer, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (old := tmp_path / "out" / "old").parent.mkdir()
    old.write_text("precious")
    command = [sys.executable, "-c", ON_A_FULL_DISK.format(writer=WRITERS[writer])]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("returned 2" if writer == "command" else "raised File too large") == 2
    assert old.read_text() == "precious"
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("name", ["pipe", "link"])
def test_a_pipe_is_refused_and_stays_a_pipe(name, tmp_path, capsys):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    (tmp_path / "model.py").write_text(MODEL)
    with pytest.raises(pmmle.InputError, match="is a pipe"):
        pmmle.fit(pmmle.Normal(), [1, 2, 4]).save(tmp_path / name)
    assert main([str(tmp_path / "model.py"), "--report", str(tmp_path / name)]) == 2
    printed = capsys.readouterr()
    assert "is a pipe" in printed.err
    assert printed.out == ""
    assert (tmp_path / name).is_fifo()


def test_a_link_is_followed_and_the_file_keeps_its_permissions(tmp_path):
    (file := tmp_path / "file").touch(0o600)
    (link := tmp_path / "link").symlink_to("file")
    pmmle.fit(pmmle.Normal(), [1, 3]).save(link)
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == 0o600
    assert pmmle.load(file).params["mu"].item() == 2
