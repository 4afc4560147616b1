"""What the command line writes to a pipe, whatever the locale's code page."""

import json
import os
import subprocess
import sys

import pytest


def run_process(*arguments, code_page="utf-8"):
    command = [sys.executable, "-m", "crf_al", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": code_page})


@pytest.mark.parametrize("code_page", ["cp1252", "cp949"])
def test_redirected_results_are_utf8(project, code_page):
    project.add_labels("선수")
    result = run_process("status", "--json", "--project", project.path, code_page=code_page)
    assert "선수" in json.loads(result.stdout.decode("utf-8"))["labels"]


def test_detected_encoding_is_printed_on_standard_error(project, tmp_path):
    project.train()
    corpus_path = tmp_path / "russian.txt"
    corpus_path.write_text("Пожалуйста, включи свет на кухне и выключи музыку в спальне\n" * 5, encoding="cp1251")
    result = run_process("tag", corpus_path, "--project", project.path)
    assert f"Read {corpus_path} as cp1251" in result.stderr.decode()
    assert "включи" in result.stdout.decode("utf-8")
