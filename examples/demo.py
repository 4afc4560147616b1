"""The whole loop on the smart-home example, in a temporary directory. The example's answers replace a reviewer."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES_DIRECTORY = Path(__file__).resolve().parent
NEW_TEXTS = """\
dim the hallway lamp to 35 percent at 9 pm
play Yesterday in the kitchen
did Priya turn on the heater yesterday
"""


def run_demo(directory):
    def run_python(*arguments):
        if exit_code := subprocess.call([sys.executable, *arguments], cwd=directory):
            sys.exit(exit_code)

    def run_crfal(command):
        print(f"\n$ crfal {command}", flush=True)
        run_python("-m", "crf_al", *command.split())

    for path in (EXAMPLES_DIRECTORY / "smart-home").iterdir():
        shutil.copyfile(path, directory / path.name)
    run_crfal("weak-label corpus.txt --dictionary dictionary.tsv --patterns patterns.tsv")
    for _ in range(3):
        run_crfal("bag-train --n 10")
        run_crfal("select --m 50 --out batch.jsonl")
        run_python(EXAMPLES_DIRECTORY / "answer.py", "batch.jsonl", "answers.jsonl")
        run_crfal("import batch.jsonl")
    run_crfal("train")
    run_crfal("evaluate test.jsonl")
    (directory / "new.txt").write_text(NEW_TEXTS, encoding="utf-8")
    run_crfal("tag new.txt --format inline")


if __name__ == "__main__":
    os.environ.pop("CRFAL_PROJECT", None)
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_demo(Path(temporary_directory))
