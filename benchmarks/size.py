"""Time and memory of active learning on large synthetic corpora that imitate a benchmark set.

python benchmarks/size.py DATA/conll2003 16000 160000
python benchmarks/size.py DATA/conll2003 1000000 --terms 1000000
python benchmarks/size.py DATA/klue 16000 160000 --labels 21
"""

import argparse
import itertools
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from commands import measure_command
from sets import BenchmarkSet, print_table
from synthetic import TextGenerator, describe_vocabulary

from crf_al import Dictionary

MIN_MUTATED_TERM_CHARACTERS = 7
"""The mutations of shorter terms would soon match every short word."""
HEADER = ["Sentences", "`weak-label`, s", "First round, s", "Later round, s", "`tag`, s", "Loop, GB", "`tag`, GB"]


def generate_dictionary(dataset, generator, term_count, label_count):
    """Return the set's terms, with mutated ones up to `term_count`, and its labels split into `label_count`."""
    dictionary = dataset.load_dictionary()
    labels_by_term = {entry.term: entry.label for entry in dictionary.terms}
    long_entries = itertools.cycle(
        entry for entry in dictionary.terms if len(entry.term) >= MIN_MUTATED_TERM_CHARACTERS
    )
    while len(labels_by_term) < term_count:
        entry = next(long_entries)
        labels_by_term.setdefault(generator.mutate_word(entry.term), entry.label)
    if not label_count:
        return Dictionary(labels_by_term)
    sublabels = defaultdict(list)
    for index, label in enumerate(itertools.islice(itertools.cycle(dictionary.labels), label_count)):
        sublabels[label].append(f"{label}{index}")
    return Dictionary({term: generator.rng.choice(sublabels[label]) for term, label in labels_by_term.items()})


def write_inputs(dataset, text_count, arguments, corpus_path, dictionary_path):
    generator = TextGenerator(dataset.pool_texts)
    texts = generator.generate_texts(text_count, list(map(len, dataset.pool_texts)))
    corpus_path.write_text("\n".join(texts), encoding="utf-8")
    generate_dictionary(dataset, generator, arguments.terms, arguments.labels).save(dictionary_path)
    print(f"Real: {describe_vocabulary(dataset.pool_texts)}. Synthetic: {describe_vocabulary(texts)}.", file=sys.stderr)


def measure_size(dataset, text_count, arguments):
    """Return the table row for a corpus of `text_count` texts."""
    with tempfile.TemporaryDirectory() as directory:
        corpus_path = Path(directory, "corpus.txt")
        dictionary_path = Path(directory, "terms.tsv")
        batch_path = Path(directory, "batch.jsonl")
        write_inputs(dataset, text_count, arguments, corpus_path, dictionary_path)
        weak_label_command = [
            "weak-label",
            corpus_path,
            "--dictionary",
            dictionary_path,
            "--language",
            dataset.language,
        ]
        if arguments.analyzer:
            weak_label_command += ["--analyzer", arguments.analyzer]
        stages = [
            [weak_label_command],
            [["bag-train"], ["select", "--m", 300, "--out", batch_path], ["train"]],
            [["import", batch_path, "--accept-all"], ["bag-train"], ["select"], ["train"]],
            [["tag", corpus_path, "--out", Path(directory, "tagged.jsonl")]],
        ]
        stage_runs = [[measure_command(Path(directory, "project"), *command) for command in stage] for stage in stages]
    stage_seconds = [sum(run.seconds for run in runs) for runs in stage_runs]
    *loop_gigabytes, tag_gigabytes = (max(run.peak_gigabytes for run in runs) for runs in stage_runs)
    return [f"{text_count:,}", *stage_seconds, f"{max(loop_gigabytes):.2f}", f"{tag_gigabytes:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("sentences", type=int, nargs="+")
    parser.add_argument("--terms", type=int, default=0, help="extend the dictionary to this many terms")
    parser.add_argument("--labels", type=int, help="split the dictionary's labels into this many")
    parser.add_argument("--analyzer")
    arguments = parser.parse_args()
    dataset = BenchmarkSet.load(arguments.directory, "test")
    print_table(HEADER, (measure_size(dataset, text_count, arguments) for text_count in arguments.sentences))


if __name__ == "__main__":
    main()
