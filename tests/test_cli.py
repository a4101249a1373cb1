import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from pmmle import compare_bayes
from pmmle.cli import main

MODEL = """
import pymc as pm
with pm.Model() as model:
    pm.Normal("x", pm.Normal("mu", 0, 10), 1, observed=[9.0, 10.0, 11.0])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain.py").write_text(MODEL)
    (tmp_path / "right.py").write_text(f"{MODEL}formula = {{'mu': 10}}")
    (tmp_path / "wrong.py").write_text(f"{MODEL}formula = {{'mu': 10.01}}")
    return tmp_path


def row(output, label):
    return next(line.split() for line in output.splitlines() if line.startswith(label))


@pytest.mark.slow
def test_four_answers_stand_side_by_side_and_the_report_is_written(folder, capsys):
    assert main(["right.py", "--report", "out.html"]) == 0
    output = capsys.readouterr().out
    assert row(output, "    ")[:5] == ["formula", "pm.find_MAP", "pmmle.fit", "posterior", "mean"]
    formula, textbook, fit, posterior, se = map(float, row(output, "mu")[1:])
    assert (formula, textbook, fit, se) == (10, 10, 10, 0.58)
    assert posterior == pytest.approx(30 / 3.01, abs=0.06)
    assert "data:image/png" in (folder / "out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "status"), [("plain.py", 0), ("right.py", 0), ("wrong.py", 1)])
def test_the_status_says_whether_the_formula_holds(name, status, capsys):
    assert main([name, "--no-bayes"]) == status
    output = capsys.readouterr().out
    assert ("DISAGREES" in output) == bool(status)
    assert "posterior" not in output


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "there is no file bad.py"),
        ("x = 1", "defines no `model`"),
        ("model = 'normal'", "must be a pm.Model or a bambi.Model, not a str"),
        ("x = 1\nprint(y)", "line 2: NameError"),
        ("def f(:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        (MODEL.replace("0, 10)", "shape=2)[pm.Data('group', [1, 2, 2])]"), "bad.py: "),
        (f"{MODEL}formula = {{'nu': 1}}", "does not know 'nu'"),
    ],
)
def test_a_bad_file_gets_one_line(source, message, folder, capsys):
    if source:
        (folder / "bad.py").write_text(source)
    assert main(["bad.py"]) == 2
    output, errors = capsys.readouterr()
    assert output == ""
    (line,) = errors.splitlines()
    assert message in line


@pytest.mark.parametrize("report", ["plain.py", "nowhere/out.html", "."])
def test_a_report_that_cannot_or_must_not_be_written_is_refused_at_once(report, folder, capsys):
    assert main(["--report", report, "right.py"]) == 2
    assert capsys.readouterr().out == ""
    assert (folder / "plain.py").read_text() == MODEL


@pytest.mark.slow
def test_a_posterior_in_another_order_than_the_formula_gets_its_own_table(
    folder, capsys, monkeypatch
):
    (folder / "mix.py").write_text(
        "import pymc as pm\n"
        "with pm.Model() as model:\n"
        "    rates = pm.Poisson.dist(pm.Gamma('lam', [4, 100], 2))\n"
        "    pm.Mixture('x', [0.5, 0.5], rates, observed=[1, 3, 49, 51])\n"
        "formula = {'lam': [50, 2]}"
    )
    quick = {"draws": 50, "tune": 50, "chains": 1, "backend": "FAST_COMPILE"}
    monkeypatch.setattr("pmmle.cli.model_file.compare_bayes", partial(compare_bayes, **quick))
    assert main(["mix.py"]) == 0
    first, second = (
        line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("lam[0]")
    )
    assert [float(cell) for cell in first[1:]] == pytest.approx([50, 50, 50, 5])
    assert [float(second[1]), float(second[5])] == pytest.approx([2, 2], abs=0.6)


def test_each_file_imports_its_own_neighbours(folder):
    for value in 1, 2:
        (home := folder / f"study{value}").mkdir()
        (home / "measured.py").write_text(f"x = [{value}.0]")
        source = MODEL.replace("[9.0, 10.0, 11.0]", "x")
        (home / "m.py").write_text(f"from measured import x{source}formula = {{'mu': {value}}}")
        assert main([str(home / "m.py"), "--no-bayes"]) == 0


@pytest.mark.slow
def test_several_files_share_a_report_and_one_failure_stops_no_other(folder, capsys):
    (folder / "empty.py").write_text("")
    assert main(["empty.py", "wrong.py", "right.py", "--no-bayes", "--report", "all.html"]) == 2
    summary = capsys.readouterr().out.splitlines()[-3:]
    assert [line.split()[2] for line in summary] == ["ERROR", "DISAGREES", "agrees"]
    assert (folder / "all.html").read_text(encoding="utf-8").count("<h2") == 3


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.slow
def test_ctrl_c_stops_every_worker_and_leaves_the_old_report(folder):
    (folder / "slow.py").write_text("import time\nprint('began', flush=True)\ntime.sleep(600)")
    (folder / "old.html").write_text("old")
    script = (
        "import signal, sys; from pmmle.cli import main; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "slow.py", "slow.py", "--report", "old.html"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        assert process.stdout.readline().startswith("began")
        os.killpg(process.pid, signal.SIGINT)
        # The pipes close only when the workers, which share them, have ended too.
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert (folder / "old.html").read_text() == "old"
