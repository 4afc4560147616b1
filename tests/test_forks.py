"""Each test runs in a new interpreter, because a process with threads, such as a JVM's, does not fork."""

import subprocess
import sys

import pytest

PREAMBLE = """
import os, signal, sys, time
from crf_al.forks import map_in_forks
parent_id = os.getpid()
"""
CHECK_NO_CHILDREN = """
import psutil
assert not psutil.Process().children()
"""


def run_script(script):
    subprocess.run([sys.executable, "-c", PREAMBLE + script + CHECK_NO_CHILDREN], check=True, timeout=60)


def test_map_in_forks_preserves_order_and_uses_each_process():
    run_script("""
squares, process_ids = zip(*map_in_forks(lambda item: (item**2, os.getpid()), range(7), 3))
assert squares == (0, 1, 4, 9, 16, 25, 36)
assert process_ids[0] == parent_id
assert len(set(process_ids)) == (3 if sys.platform == "linux" else 1)
""")


@pytest.mark.parametrize("failing_item", [0, 1])
def test_map_in_forks_raises_the_exception_of_any_item(failing_item):
    run_script(f"""
try:
    list(map_in_forks(lambda item: 1 / (item - {failing_item}), [0, 1], 2))
except ZeroDivisionError:
    assert os.getpid() == parent_id
else:
    sys.exit("No exception was raised.")
""")


def test_map_in_forks_recomputes_the_items_of_a_killed_child():
    run_script("""
def negate_in_parent(item):
    if os.getpid() != parent_id and item == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return -item
assert list(map_in_forks(negate_in_parent, [0, 1, 2, 3], 2)) == [0, -1, -2, -3]
""")


def test_map_in_forks_kills_its_children_when_closed_early():
    run_script("""
results = map_in_forks(time.sleep, [0, 600], 2)
next(results)
results.close()
""")


def test_sharded_training_does_not_depend_on_jobs(smart_home_dataset):
    run_script(f"""
from crf_al import Dictionary
from crf_al.active_learning.learner import ActiveLearner
from crf_al.cache import MemoryCache
from crf_al.config import Config
from crf_al.forks import can_fork
from crf_al.formats import read_annotated_records
from crf_al.schemas import Review, Settings
from crf_al.simulation import InMemoryStore

records = list(read_annotated_records({str(smart_home_dataset.answers_path)!r}))
dictionary = Dictionary.load({str(smart_home_dataset.dictionary_path)!r})
labels = sorted({{span.label for record in records for span in record.spans}})

def run_loop(jobs):
    store = InMemoryStore(Settings(), labels, [record.text for record in records], dictionary)
    store.reviews = [Review(index, record.text, record.spans) for index, record in enumerate(records[:30])]
    learner = ActiveLearner(store, store, MemoryCache(), jobs, config=Config(min_shard_tokens=300))
    learner.run_round(4)
    return learner.query_texts(20), [array.tobytes() for array in learner.train_tagger().model.weights]

assert run_loop(1) == run_loop(2)
assert can_fork() or sys.platform != "linux"
""")
