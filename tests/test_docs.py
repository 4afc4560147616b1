"""The docs' examples run, their links resolve, and the command reference is current."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE_DIRECTORY = Path(__file__).parent.parent
PAGE_PATHS = [SOURCE_DIRECTORY / "README.md", *sorted(SOURCE_DIRECTORY.glob("*/*.md"))]
PAGE_PATHS = [page for page in PAGE_PATHS if not page.parent.name.startswith(".")]


def read_code_blocks(page_name, language):
    markdown = (SOURCE_DIRECTORY / "docs" / page_name).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL)


@pytest.fixture
def run_program(tmp_path):
    """Return a function that runs a program in a directory that contains examples/, and returns its stdout."""
    shutil.copytree(SOURCE_DIRECTORY / "examples", tmp_path / "examples")
    environment = {name: value for name, value in os.environ.items() if name != "CRFAL_PROJECT"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"

    def run_in_directory(*command):
        if command[0] == "sh" and not shutil.which("sh"):
            pytest.skip("This test needs a POSIX shell.")
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_in_directory


def test_demo_prints_tagged_text(run_program):
    assert "[hallway](ROOM) [lamp](DEVICE)" in run_program(sys.executable, "examples/demo.py")


def test_english_tutorial_runs(run_program):
    *english_blocks, _ = read_code_blocks("tutorial.md", "sh")
    assert "Estimated F1 on new texts" in run_program("sh", "-ec", "".join(english_blocks))


@pytest.mark.skipif(not shutil.which("java"), reason="Komoran needs Java")
def test_korean_tutorial_runs(run_program):
    assert "PITCHER" in run_program("sh", "-ec", read_code_blocks("tutorial.md", "sh")[-1])


@pytest.mark.parametrize("page_name", ["library.md", "languages.md", "sources.md"])
def test_python_examples_pass_their_assertions(run_program, page_name):
    program = "".join(read_code_blocks(page_name, "python"))
    assert "assert" in program
    run_program(sys.executable, "-c", program)


def test_bootstrap_examples_run(run_program):
    assert "PU+Dep+Iter" in run_program("sh", "-ec", read_code_blocks("bootstrap.md", "sh")[0])
    (program,) = read_code_blocks("bootstrap.md", "python")
    prior, accuracy = map(float, run_program(sys.executable, "-c", program).split())
    assert 0.1 < prior < 0.25
    assert accuracy > 0.9


def test_command_reference_is_current(run_program):
    assert (
        run_program(sys.executable, SOURCE_DIRECTORY / "docs" / "commands.py")
        == (SOURCE_DIRECTORY / "docs" / "commands.md").read_text()
    )


@pytest.mark.parametrize("page", PAGE_PATHS, ids=lambda page: str(page.relative_to(SOURCE_DIRECTORY)))
def test_relative_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.is_file() else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        if not target.exists() or (anchor and anchor not in anchors):
            broken_links.append(f"{path}#{anchor}")
    assert not broken_links
