"""Commands in subprocesses that are killed, interrupted, out of disk space or concurrent."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from crf_al.atomic_write import write_atomically

resource = pytest.importorskip("resource", reason="These tests need POSIX signals and resource limits.")

KILL_SCRIPT_PATH = Path(__file__).parents[2] / "benchmarks" / "kill.py"
TIMEOUT_SECONDS = 60


def start_command(project, *arguments, **popen_options):
    command = [sys.executable, "-m", "crf_al", "--project", project.path, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=project.path.parent, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **popen_options
    )


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def list_group_commands(process_group_id):
    """Return the command lines of the group's processes, except for zombies."""
    listing = subprocess.run(["ps", "-Aww", "-o", "pgid=,stat=,args="], capture_output=True, text=True).stdout
    rows = (line.split(None, 2) for line in listing.splitlines())
    return [command for group, state, command in rows if int(group) == process_group_id and not state.startswith("Z")]


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))


def test_killed_commands_preserve_project():
    result = subprocess.run([sys.executable, KILL_SCRIPT_PATH, "--kills", "8"], capture_output=True, text=True)
    assert result.stdout.startswith("8 kills"), result.stderr


@pytest.mark.parametrize("command", ["import", "weak-label", "train", "tag"])
def test_write_on_full_disk_preserves_project(project, smart_home_dataset, tmp_path, command):
    output_path = tmp_path / "out"

    def read_state():
        return project.status(), project.tagger_path.read_bytes(), output_path.read_bytes()

    project.import_reviews(smart_home_dataset.test_path)
    project.train(output_path)
    initial_state = read_state()
    (tmp_path / "more.txt").write_text("".join(f"dim lamp number {index}\n" for index in range(2000)))
    arguments_by_command = {
        "import": [smart_home_dataset.answers_path],
        "weak-label": ["more.txt"],
        "train": [],
        "tag": ["more.txt", "--out", output_path, "--force"],
    }
    process = start_command(project, command, *arguments_by_command[command], preexec_fn=limit_file_size)
    _, stderr = process.communicate()
    assert process.returncode == 1
    assert stderr.startswith("Error: ")
    assert "Traceback" not in stderr
    assert read_state() == initial_state
    assert not list(tmp_path.rglob("*.part"))


def test_concurrent_commands_store_every_review_once(project, smart_home_dataset, tmp_path):
    lines = smart_home_dataset.answers_path.read_text().splitlines(keepends=True)
    for file_index in range(3):
        (tmp_path / f"{file_index}.jsonl").write_text("".join(lines[file_index:90:3]))
    commands = [("import", f"{file_index}.jsonl") for file_index in (0, 1, 2, 2)]
    commands += [("bag-train", "--n", 2), ("train",)] * 2
    for process in [start_command(project, *command) for command in commands]:
        _, stderr = process.communicate()
        assert process.returncode == 0, stderr
    assert project.status()["reviews"] == 90
    assert project.workspace.database.fetch_value("SELECT count(*) FROM reviews") == 90
    assert project.tagger().tag("dim the lamp")
    assert project.select(5)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_command_stops_its_workers(project, smart_home_dataset, signal_number):
    project.weak_label(solver="crfsuite")
    project.import_reviews(smart_home_dataset.answers_path)
    process = start_command(project, "bag-train", "--n", 100, "--jobs", 2, start_new_session=True)
    try:
        wait_until(lambda: sum("LokyProcess" in command for command in list_group_commands(process.pid)) == 2)
    finally:
        process.send_signal(signal_number)  # Not to the group, so the command has to stop its workers itself.
    _, stderr = process.communicate()
    assert process.returncode == 1
    assert "Aborted" in stderr
    wait_until(lambda: not list_group_commands(process.pid))
    assert not project.status()["rounds"]


def test_write_atomically_removes_only_its_stale_temporary_files(tmp_path):
    stale_path = tmp_path / ".a[1].0123abcd.part"
    recent_path = tmp_path / ".a[1].4567abcd.part"
    unrelated_path = tmp_path / ".a[1].my.part"
    for path in (stale_path, recent_path, unrelated_path):
        path.touch()
    for path in (stale_path, unrelated_path):
        os.utime(path, (0, 0))
    with write_atomically(tmp_path / "a[1]") as stream:
        stream.write(b"new")
    assert set(tmp_path.iterdir()) == {recent_path, unrelated_path, tmp_path / "a[1]"}


@pytest.mark.skipif(not shutil.which("java"), reason="Komoran needs Java")
def test_komoran_raises_in_a_forked_child():
    pytest.importorskip("konlpy")
    script = """
import multiprocessing
from crf_al.languages.korean_analyzers import analyze_with_komoran
analyze_with_komoran("투수")
child = multiprocessing.get_context("fork").Process(target=analyze_with_komoran, args=["투수"])
child.start()
child.join(20)
child.kill()
"""
    assert (
        "start method 'spawn'" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
