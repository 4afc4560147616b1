"""Write the projects that pin a release's stored formats: python generate.py CRFAL_EXECUTABLE OUTPUT_DIRECTORY

Only the command line is used. Each project directory gets
`project.sqlite`, `tagger.crfal` and `expected.json`, which holds what that release read from the two files.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
CORPUS_SIZE = 120
TAGGED_TEXT_COUNT = 25


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


class ProjectBuilder:
    """Runs commands on one project, made from the first texts of an example."""

    def __init__(self, executable, directory, example_name):
        self.executable = executable
        self.directory = directory
        self.example_directory = shutil.copytree(EXAMPLES / example_name, directory / "example")
        answers = self.read_records("example/answers.jsonl")
        self.gold_spans = {record["text"]: record["spans"] for record in answers}
        self.test_records = self.read_records("example/test.jsonl")
        texts = list(self.gold_spans)[:CORPUS_SIZE]
        corpus = [{"id": f"text-{index}", "text": text, "source": "example"} for index, text in enumerate(texts)]
        self.write_records("corpus.jsonl", corpus)

    def read_records(self, name):
        return parse_json_lines((self.directory / name).read_text(encoding="utf-8"))

    def write_records(self, name, records):
        (self.directory / name).write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")

    def run_command(self, *arguments):
        command = [self.executable, *arguments]
        return subprocess.run(command, cwd=self.directory, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout

    def create_project(self, *options):
        self.run_command("weak-label", "corpus.jsonl", "--dictionary", "example/dictionary.tsv", *options)

    def review_batch(self, size, *options):
        self.run_command("bag-train", "--n", "4")
        batch = parse_json_lines(self.run_command("select", "--m", str(size), *options))
        reviews = [record | {"spans": self.gold_spans[record["text"]], "reviewed": True} for record in batch]
        self.write_records("reviews.jsonl", reviews)
        self.run_command("import", "reviews.jsonl")

    def save_fixture(self, output_directory):
        self.write_records("new.jsonl", [{"text": record["text"]} for record in self.test_records[-TAGGED_TEXT_COUNT:]])
        expected = {
            "status": json.loads(self.run_command("status", "--json")),
            "tagged": parse_json_lines(self.run_command("tag", "new.jsonl")),
        }
        for export_name in ("reviewed", "holdout", "dictionary"):
            expected[export_name] = parse_json_lines(self.run_command("export", "--what", export_name, "--json"))
        output_directory.mkdir(parents=True)
        for name in ("project.sqlite", "tagger.crfal"):
            shutil.copyfile(self.directory / "crfal-project" / name, output_directory / name)
        (output_directory / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", "utf-8")


def build_stacked_project(builder):
    """Use every table: a dev set, a holdout, an undone import, a split record, decisions and label changes."""
    builder.write_records("dev.jsonl", builder.test_records[:10])
    builder.create_project("--patterns", "example/patterns.tsv", "--dev", "dev.jsonl")
    builder.review_batch(8, "--holdout")
    builder.review_batch(40)
    builder.review_batch(5)
    builder.run_command("import", "--undo")
    long_text = "dim the lamp. " + "".join(f"This is filler sentence number {index}. " for index in range(32))
    long_record = {"id": 7, "text": long_text, "spans": [{"start": 8, "end": 12, "label": "DEVICE"}]}
    builder.write_records("long.jsonl", [long_record])
    builder.run_command("import", "long.jsonl")
    builder.run_command("terms", "--accept", "ceiling fan", "DEVICE", "--reject", "kitchen", "ROOM")
    builder.run_command("labels", "rename", "SONG", "TRACK")
    builder.run_command("labels", "merge", "TIME", "SETTING")
    builder.run_command("labels", "drop", "PERSON")
    builder.run_command("labels", "add", "SCENE")
    builder.run_command("bag-train", "--n", "4")
    builder.run_command("select", "--m", "5")
    builder.run_command("train")


def build_classic_project(builder):
    builder.create_project("--method", "classic")
    builder.review_batch(20)
    builder.run_command("bag-train", "--n", "4", "--next-phase")
    builder.run_command("train")


def build_bootstrap_project(builder):
    builder.create_project("--patterns", "example/patterns.tsv")
    builder.run_command("bootstrap", "--min-count", "0", "--iterations", "3")


def build_korean_project(builder):
    builder.create_project("--language", "ko", "--analyzer", "komoran")
    builder.review_batch(40)
    builder.run_command("bag-train", "--n", "4")
    builder.run_command("train")


def build_team_project(builder):
    """Use the tables that format 2 adds: predictions, reviewers, a conflict and a label's description."""
    builder.create_project("--predictions", "example/predictions.jsonl", "--label-map", "TRACK=SONG")
    reviews = [{"text": text, "spans": spans} for text, spans in list(builder.gold_spans.items())[:10]]
    builder.write_records("first.jsonl", reviews)
    builder.run_command("import", "first.jsonl", "--reviewer", "first")
    builder.write_records("second.jsonl", [reviews[0] | {"spans": []}, reviews[1]])
    builder.run_command("import", "second.jsonl", "--reviewer", "second")
    builder.run_command("labels", "describe", "SONG", "A title")
    builder.run_command("train")


PROJECTS = {
    "stacked": ("smart-home", build_stacked_project),
    "classic": ("smart-home", build_classic_project),
    "bootstrap": ("electronics", build_bootstrap_project),
    "korean": ("baseball", build_korean_project),
    "team": ("smart-home", build_team_project),
}


def main():
    executable, output_directory = sys.argv[1:]
    for name, (example_name, build_project) in PROJECTS.items():
        with tempfile.TemporaryDirectory() as directory:
            builder = ProjectBuilder(executable, Path(directory), example_name)
            build_project(builder)
            builder.save_fixture(Path(output_directory, name))


if __name__ == "__main__":
    main()
