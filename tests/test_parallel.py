"""Commands on a real Dask cluster of local processes, whose working directory differs from the client's."""

import os
import shutil

import pytest

from crf_al import Record
from crf_al.errors import SetupError
from crf_al.parallel import connect_cluster
from crf_al.tag_stream import tag_records

distributed = pytest.importorskip("distributed", reason="This test needs the dask extra.")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        client.run(os.chdir, tmp_path_factory.mktemp("workers"))
        yield client


def count_scheduled_tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def test_cluster_output_equals_local_output(run_cli, project, smart_home_dataset, client):
    dataset = smart_home_dataset
    project.import_reviews(dataset.test_path)
    project.train()
    input_options = ["--test", dataset.test_path, "--dictionary", dataset.dictionary_path]
    for command in (
        ["bag-train", "--n", 4, "--json"],
        ["tag", dataset.corpus_path],
        ["simulate", dataset.answers_path, *input_options, "--efforts", 10, "--seeds", 1, "--n", 2],
    ):
        local_output = run_cli(*command, "--jobs", 1).stdout
        task_count = count_scheduled_tasks(client)
        assert run_cli(*command, "--scheduler", client.scheduler.address).stdout == local_output != ""
        assert count_scheduled_tasks(client) > task_count


def test_connect_cluster_without_workers_names_worker_command():
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        pytest.raises(SetupError, match=f"dask worker {cluster.scheduler_address}"),
        connect_cluster(cluster.scheduler_address, timeout_seconds=2),
    ):
        pass


def test_tag_records_on_cluster_preserves_order_of_batches(project, smart_home_dataset, client):
    tagger = project.train()
    texts = list(smart_home_dataset.gold_spans)
    expected_records = list(tag_records(tagger, map(Record, texts), jobs=1, batch_characters=500))
    task_count = count_scheduled_tasks(client)
    with connect_cluster(client.scheduler.address):
        assert list(tag_records(tagger, map(Record, texts), batch_characters=500)) == expected_records
    assert count_scheduled_tasks(client) > task_count + 1


def test_bag_train_result_does_not_depend_on_killed_worker(run_cli, project, smart_home_dataset, client, tmp_path):
    target_address = min(client.nthreads())

    class KillOnSecondTask(distributed.WorkerPlugin):
        started_task_count = 0

        def setup(self, worker):
            self.is_target = worker.address == target_address

        def transition(self, key, start, finish, **_):
            if finish == "executing":
                self.started_task_count += 1
            if self.is_target and self.started_task_count == 2:
                os._exit(1)

    project.import_reviews(smart_home_dataset.test_path)
    copy_path = shutil.copytree(project.path, tmp_path / "copy")
    client.register_plugin(KillOnSecondTask())
    run_cli("bag-train", "--n", 20, "--scheduler", client.scheduler.address)
    assert target_address not in client.nthreads()
    run_cli("bag-train", "--n", 20, "--jobs", 1, "--project", copy_path)
    assert run_cli("select").stdout == run_cli("select", "--project", copy_path).stdout != ""
