"""Running crfal commands in a subprocess, and measuring their time and memory."""

import contextlib
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import psutil

POLL_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class Measurement:
    seconds: float
    """Wall time, including start-up."""
    peak_gigabytes: float
    """The peak of the total memory of the command and its workers."""
    stdout: str


def build_command_line(project_path, *arguments):
    return [sys.executable, "-m", "crf_al", "--project", str(project_path), *map(str, arguments)]


def get_memory_bytes(process):
    """Return the proportional set size where there is one. Resident sizes would count a fork's shared pages twice."""
    return process.memory_full_info().pss if sys.platform == "linux" else process.memory_info().rss


def measure_command(project_path, *arguments):
    """Run one command and return its `Measurement`. Exit if the command fails."""
    peak_bytes = 0
    has_exited = threading.Event()

    def poll_memory(parent):
        nonlocal peak_bytes
        while not has_exited.wait(POLL_INTERVAL_SECONDS):
            with contextlib.suppress(psutil.Error):
                processes = [parent, *parent.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(map(get_memory_bytes, processes)))

    command_line = build_command_line(project_path, *arguments)
    start_time = time.perf_counter()
    with subprocess.Popen(command_line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        threading.Thread(target=poll_memory, args=(psutil.Process(process.pid),), daemon=True).start()
        stdout, stderr = process.communicate()
    seconds = time.perf_counter() - start_time
    has_exited.set()
    if process.returncode:
        sys.exit(f"crfal {arguments[0]} failed: {stderr}")
    return Measurement(seconds, peak_bytes / 1e9, stdout)


def time_commands(project_path, *commands):
    """Run each list of arguments as a command, and return the total seconds."""
    return sum(measure_command(project_path, *arguments).seconds for arguments in commands)


def time_call(function, *arguments, **options):
    """Return the seconds that one call takes."""
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time
