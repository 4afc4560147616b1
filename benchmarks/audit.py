"""How many of 30 corrupted reviews, among 300, the first 30 of `crfal audit` hold.

    python benchmarks/audit.py DATA/conll2003 DATA/snips --split test

The audit reads only reviews of the pool, so the test split differs from dev in its seeds too: it has other reviews
and other corruptions.
"""

import argparse
import random
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import mean

from sets import BenchmarkSet, print_table

from crf_al import Project

BATCH_SIZES = (50, 50, 100, 100)
CORRUPTED_COUNT = 30
FIRST_SEEDS = {"dev": 0, "test": 100}


def corrupt_record(record, labels, rng):
    """Remove a random span, or give it another label."""
    spans = list(record.spans)
    span = spans.pop(rng.randrange(len(spans)))
    if rng.random() < 0.5:
        spans.append(span._replace(label=rng.choice([label for label in labels if label != span.label])))
    return replace(record, spans=spans)


def count_found_reviews(dataset, seed):
    gold_spans = {record.text: record.spans for record in dataset.pool}
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as directory:
        project = Project(directory)
        project.weak_label(
            dataset.pool_texts,
            dataset.load_dictionary(),
            labels=dataset.labels,
            language=dataset.language,
            seed=seed,
            jobs=1,
        )
        for batch_size in BATCH_SIZES:
            project.bag_train(jobs=1)
            batch = project.select(batch_size)
            project.import_reviews([replace(record, spans=gold_spans[record.text], reviewed=True) for record in batch])
        records = rng.sample([record for record in project.records() if record.spans], CORRUPTED_COUNT)
        project.import_reviews([corrupt_record(record, dataset.labels, rng) for record in records])
        return len({record.text for record in project.audit(CORRUPTED_COUNT)} & {record.text for record in records})


def iter_rows(arguments):
    first_seed = FIRST_SEEDS[arguments.split]
    for directory in arguments.directories:
        dataset = BenchmarkSet.load(directory, arguments.split)
        counts = [count_found_reviews(dataset, seed) for seed in range(first_seed, first_seed + arguments.seeds)]
        yield dataset.name, float(mean(counts)), min(counts), max(counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--split", choices=FIRST_SEEDS, default="dev")
    parser.add_argument("--seeds", type=int, default=5)
    print_table(["Set", "Found, mean", "Fewest", "Most"], iter_rows(parser.parse_args()))


if __name__ == "__main__":
    main()
