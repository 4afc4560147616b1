"""The review page's routes and its task queue."""

import contextlib
import signal
import subprocess

import pytest

from crf_al.text import Record, Span
from crf_al.web.task_queue import QueueConfig, TaskQueue
from crf_al.web.worker import Worker


@pytest.fixture(scope="module")
def server(smart_home_dataset, make_project, start_module_server):
    return start_module_server("review", make_project(smart_home_dataset.corpus_path, smart_home_dataset.dictionary))


def get_revision(project):
    return project.workspace.load_snapshot().revision


def find_review(project, text):
    return next((review for review in project.workspace.load_snapshot().get_reviews() if review.text == text), None)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, check=False).stdout.strip()
    return bool(state) and not state.startswith(b"Z")


def test_next_returns_the_texts_that_select_returns(project, start_server):
    server = start_server("review", project)
    first_task = server.wait_for_task()
    batch = project.select(8)
    tasks = [first_task, *map(server.wait_for_task, "bcdefgh")]
    assert [task["text"] for task in tasks] == [record.text for record in batch]
    server.submit_review(first_task)
    assert project.status()["open_batch"] == 7


def test_every_review_retrains_but_only_full_rounds_are_stored(project, smart_home_dataset, start_server):
    server = start_server("review", project, "--m", 20)
    for review_count in (10, 20, 30, 40, 50):
        for _ in range(10):
            task = server.wait_for_task()
            server.submit_review(task, smart_home_dataset.gold_spans[task["text"]])
        assert server.wait_until_settled()["round"]["reviews"] == review_count
    rounds = project.status()["rounds"]
    assert [round_["reviews"] for round_ in rounds] == [0, 20, 40]
    assert [round_["answered"] for round_ in rounds] == [20, 20, 10]
    assert 0 < rounds[0]["corrected"] <= 20
    server.post_api("train")
    assert project.status()["members_current"]


def test_state_gets_the_scores_and_advice_of_status(project, smart_home_dataset, start_server, wait_until):
    project.import_reviews(smart_home_dataset.review_records(project.select(20, holdout=True)))
    project.bag_train(2)
    project.import_reviews(smart_home_dataset.review_records(project.select(60)))
    server = start_server("review", project)
    state = wait_until(lambda: (state := server.get_state())["gold"] and state)
    assert "more reviews would add" in state["advice"]
    status = project.status()
    assert [state[key] for key in ("estimate", "gold", "advice")] == [
        status[key] for key in ("estimate", "gold", "advice")
    ]
    assert state["gold"]["f1"] == project.evaluate(tagger=project.train())["spans"]["f1"]


def test_train_and_download_keep_the_kind_of_tagger(project, start_server):
    project.bootstrap(iterations=1)
    server = start_server("review", project)
    project.rename_label("ROOM", "AREA")
    server.post_api("train")
    assert project.status()["tagger"].items() >= {"method": "bootstrap", "current": True}.items()
    project.rename_label("AREA", "PLACE")
    assert server.http.get("/files/tagger.crfal").content == project.tagger_path.read_bytes()
    assert "PLACE" in project.workspace.load_tagger().labels


def test_answer_and_undo_are_idempotent(server):
    task = server.wait_for_task()
    change_id = server.submit_review(task)["change"]
    assert server.submit_review(task) == {"change": change_id}
    assert server.submit_review(task, tab="b") == {"change": None}
    assert get_revision(server.project) == change_id
    for _ in range(2):
        server.post_api("undo", id=task["id"], change=change_id)
    assert get_revision(server.project) == change_id + 1
    assert not find_review(server.project, task["text"])


def test_answer_after_concurrent_import_reports_conflict(server):
    task = server.wait_for_task()
    server.project.import_reviews([Record(task["text"], [Span(0, 1, "SONG")])])
    assert server.submit_review(task, [])["conflict"]["spans"][0]["label"] == "SONG"
    server.project.undo_import()


def test_answer_after_concurrent_rename_uses_new_label(server):
    project = server.project
    task = server.wait_for_task()
    project.rename_label("ROOM", "PLACE")
    server.submit_review(task, [Span(0, 1, "ROOM")], labels=["ROOM"])
    review = find_review(project, task["text"])
    assert review.spans == [Span(0, 1, "PLACE")]
    assert review.unannotated_labels == set(project.labels) - {"PLACE"}


def test_next_excludes_open_holdout_batch(server):
    holdout_texts = {record.text for record in server.project.select(300, holdout=True)}
    server.project.add_labels("COLOR")
    assert "COLOR" in server.wait_until_settled()["label_names"]
    assert not holdout_texts & {server.wait_for_task(tab)["text"] for tab in "klmnopqr"}


@pytest.mark.parametrize(
    ("invalid_fields", "message"),
    [
        ({"spans": [{"start": 0, "end": 9999, "label": "SONG"}]}, "does not fit"),
        ({"spans": [{"start": 0, "end": 1, "label": "NOPE"}]}, "not one of the project's labels"),
        ({"spans": [{"start": "0", "end": 1, "label": "SONG"}]}, "Expected `int`, got `str` - at `$.spans[0].start`"),
        ({"spans": None}, "Expected `array`, got `null` - at `$.spans`"),
        ({"card": []}, "Expected `object`, got `array` - at `$.card`"),
        ({"tab": "\ud83d"}, "surrogate"),
    ],
)
def test_invalid_answer_stores_nothing(server, invalid_fields, message):
    initial_revision = get_revision(server.project)
    body = {"card": server.wait_for_task(), "spans": [], "labels": []} | invalid_fields
    assert message in server.post_api("answer", status=400, **body)["error"]
    assert get_revision(server.project) == initial_revision


def test_answer_for_another_project_is_rejected(server):
    response = server.submit_review(server.wait_for_task() | {"text": "from elsewhere"}, [], status=400)
    assert "another project" in response["error"]


def test_files_serves_only_exports(server):
    assert "kitchen\t" in server.http.get("/files/dictionary.tsv").text
    assert server.http.get("/files/reviews.jsonl").headers["content-disposition"].startswith("attachment")
    for file_name in ("project.sqlite", "tagger.crfal"):
        assert server.http.get(f"/files/{file_name}").status_code == 404


def test_task_of_expired_lease_goes_to_another_tab(project, wait_until):
    snapshot = project.workspace.load_snapshot()
    config = QueueConfig(member_count=2, round_size=50, lease_seconds=2)
    with (
        contextlib.closing(Worker()) as worker,
        contextlib.closing(TaskQueue(project.workspace, config, worker)) as queue,
    ):
        queue.start_refreshing()
        task = wait_until(lambda: queue.lease_next_task(snapshot, "a", holdout=False))
        assert queue.lease_next_task(snapshot, "b", holdout=False) != task
        wait_until(lambda: queue.lease_next_task(snapshot, "b", holdout=False) == task)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="This test needs POSIX signals.")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_worker_exits_with_the_server(project, start_server, wait_until, signal_number):
    server = start_server("review", project)
    server.submit_review(server.wait_for_task())
    child_pids = server.list_child_pids()
    assert child_pids
    server.process.send_signal(signal_number)
    wait_until(lambda: not any(map(is_running, child_pids)))
    if signal_number == signal.SIGINT:
        assert server.process.wait() == 0
        assert "Stored 1 new review" in server.stop()
