"""Check the round trip between crfal and a real Label Studio.

    python -m venv label-studio-env && label-studio-env/bin/pip install label-studio
    python benchmarks/label_studio_round_trip.py label-studio-env/bin/label-studio

Both servers run on loopback, on temporary data. Label Studio's analytics, Sentry, version check and Redis queues
are disabled. The script needs the test extra.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx

from crf_al import Dictionary, Project, limits

EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "examples" / "smart-home"
CRFAL_COMMAND = [sys.executable, "-m", "crf_al"]
TIMEOUT_SECONDS = 300
POLL_INTERVAL_SECONDS = 0.5
BATCH_SIZE = 5
LARGE_REQUEST_TASK_COUNT = 50
LABEL_STUDIO_ENVIRONMENT = {
    "LABEL_STUDIO_ML_BLOCK_LOCAL_IP": "false",
    "LABEL_STUDIO_SSRF_PROTECTION_ENABLED": "false",
    "LABEL_STUDIO_COLLECT_ANALYTICS": "false",
    "LABEL_STUDIO_LATEST_VERSION_CHECK": "false",
    "LABEL_STUDIO_SENTRY_DSN": "",
    "LABEL_STUDIO_FRONTEND_SENTRY_DSN": "",
    "DJANGO_SETTINGS_MODULE": "round_trip_settings",
}
# Label Studio would use any Redis on localhost:6379, and no environment variable prevents that.
SETTINGS_MODULE_SOURCE = """
from core.settings.base import *
RQ_QUEUES.clear()
from core.settings.label_studio import *
"""


class LabelStudioClient:
    """The calls to Label Studio's API that its own pages make."""

    def __init__(self, http: httpx.Client, backend_url: str, backend_token: str) -> None:
        self._http = http
        self._backend_url = backend_url
        self._backend_token = backend_token

    def get_json(self, path: str, **query: Any) -> Any:
        return self._http.get(path, params=query).raise_for_status().json()

    def post_json(self, path: str, body: object, **query: Any) -> Any:
        return self._http.post(path, json=body, params=query).raise_for_status().json()

    def create_project(self, labels: Sequence[str]) -> int:
        label_elements = "".join(f'<Label value="{label}"/>' for label in labels)
        label_config = (
            f'<View><Labels name="label" toName="text">{label_elements}</Labels>'
            '<Text name="text" value="$text"/></View>'
        )
        return self.post_json("/api/projects/", {"title": "Round trip", "label_config": label_config})["id"]

    def connect_backend(self, project_id: int, title: str = "crfal") -> httpx.Response:
        credentials = {"auth_method": "BASIC_AUTH", "basic_auth_user": "crfal", "basic_auth_pass": self._backend_token}
        body = {"project": project_id, "title": title, "url": self._backend_url, **credentials}
        return self._http.post("/api/ml/", json=body)

    def import_tasks(self, project_id: int, tasks: Sequence[object]) -> None:
        self.post_json(f"/api/projects/{project_id}/import", tasks)

    def fetch_next_task(self, project_id: int) -> Any:
        """Return the task that an annotator would get next, with the predictions that pre-annotate it."""
        return self.get_json(f"/api/projects/{project_id}/next")


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listening_socket:
        return listening_socket.getsockname()[1]


@contextlib.contextmanager
def run_server(command: Sequence[object], environment: Mapping[str, str], log_path: Path) -> Iterator[str]:
    """Run `command` with a free `--port`, and yield its URL once it responds."""
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    arguments = [*map(str, command), "--port", str(port)]
    with (
        log_path.open("wb") as log_file,
        subprocess.Popen(arguments, env=environment, stdout=log_file, stderr=log_file) as process,
    ):
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not is_responding(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{arguments[0]} did not start:\n{log_path.read_text('utf-8')}")
                time.sleep(POLL_INTERVAL_SECONDS)
            yield url
        finally:
            process.terminate()


def is_responding(url: str) -> bool:
    try:
        httpx.get(f"{url}/health", trust_env=False)
    except httpx.TransportError:
        return False
    return True


def assert_equal(description: str, actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"FAILED: {description}: expected {expected!r}, got {actual!r}")
    print(f"ok: {description}", flush=True)


def check_unusable_config(client: LabelStudioClient, backend_log_path: Path) -> None:
    response = client.connect_backend(client.create_project(["UNRELATED"]))
    assert_equal("a configuration without the tagger's labels cannot connect", response.status_code, 400)
    assert_equal("crfal logs the reason", "at least one of" in backend_log_path.read_text("utf-8"), True)


def check_live_predictions(client: LabelStudioClient, project: Project) -> None:
    project_id = client.create_project(project.labels)
    client.connect_backend(project_id).raise_for_status()
    text = "🎉 dim the lamp in the kitchen"
    client.import_tasks(project_id, [{"text": text}])
    (prediction,) = client.fetch_next_task(project_id)["predictions"]
    expected_values = [
        {"start": 10, "end": 14, "text": "lamp", "labels": ["DEVICE"]},
        {"start": 22, "end": 29, "text": "kitchen", "labels": ["ROOM"]},
    ]
    assert_equal("a task is pre-annotated", [region["value"] for region in prediction["result"]], expected_values)


def check_large_request(client: LabelStudioClient, project: Project) -> None:
    project_id = client.create_project(project.labels)
    client.connect_backend(project_id).raise_for_status()
    padding = "a" * (2 * limits.MAX_REQUEST_BYTES // LARGE_REQUEST_TASK_COUNT)
    client.import_tasks(project_id, [{"text": "dim the lamp", "padding": padding}] * LARGE_REQUEST_TASK_COUNT)
    selection = {"selectedItems": {"all": True, "excluded": []}}
    client.post_json("/api/dm/actions", selection, id="retrieve_tasks_predictions", project=project_id)
    prediction_count = len(client.get_json("/api/predictions/", project=project_id))
    assert_equal("a request of twice the /tag limit is predicted", prediction_count, LARGE_REQUEST_TASK_COUNT)


def check_model_versions(client: LabelStudioClient, project: Project, batch_tasks: Sequence[object]) -> None:
    """Check which predictions are shown when a model is connected to a project that has imported ones."""
    for title, expects_live_prediction in [("another name", False), ("crfal", True)]:
        project_id = client.create_project(project.labels)
        client.import_tasks(project_id, batch_tasks)
        client.connect_backend(project_id, title).raise_for_status()
        (prediction,) = client.fetch_next_task(project_id)["predictions"]
        is_live_prediction = prediction["model_version"] != "crfal"
        source = "live" if expects_live_prediction else "imported"
        assert_equal(f"a model named {title!r} shows {source} predictions", is_live_prediction, expects_live_prediction)


def check_batch_round_trip(
    client: LabelStudioClient, project: Project, batch_tasks: Sequence[object], export_path: Path
) -> None:
    """Submit each imported prediction as an annotation, and import Label Studio's export as reviews."""
    project_id = client.create_project(project.labels)
    client.import_tasks(project_id, batch_tasks)
    expected_spans = {}
    for _ in batch_tasks:
        task = client.fetch_next_task(project_id)
        (prediction,) = task["predictions"]
        client.post_json(f"/api/tasks/{task['id']}/annotations/", {"result": prediction["result"]})
        values = [region["value"] for region in prediction["result"]]
        expected_spans[task["data"]["text"]] = [(value["start"], value["end"], *value["labels"]) for value in values]
    assert_equal("the batch has pre-annotations", any(expected_spans.values()), True)
    export_path.write_text(json.dumps(client.get_json(f"/api/projects/{project_id}/export", exportType="JSON")))
    assert_equal("every annotation is imported", project.import_reviews(export_path).stored, BATCH_SIZE)
    stored_spans = {
        record.text: [(span.start, span.end, span.label) for span in record.spans] for record in project.records()
    }
    assert_equal("the reviews have the annotated spans", stored_spans, expected_spans)


def select_batch_tasks(project: Project, batch_path: Path) -> list[object]:
    project.bag_train(4)
    options = ["--project", project.path, "--m", BATCH_SIZE, "--format", "label-studio", "--out", batch_path]
    subprocess.run([*CRFAL_COMMAND, "select", *map(str, options)], check=True, capture_output=True)
    return json.loads(batch_path.read_bytes())


def run_checks(label_studio_executable: Path, directory: Path) -> None:
    project = Project(directory / "project")
    project.weak_label(EXAMPLE_DIRECTORY / "corpus.txt", Dictionary.load(EXAMPLE_DIRECTORY / "dictionary.tsv"))
    project.train()
    batch_tasks = select_batch_tasks(project, directory / "batch.json")

    token = secrets.token_hex(16)
    backend_command = [*CRFAL_COMMAND, "serve", "--project", project.path, "--token", token]
    backend_log_path = directory / "crfal.log"
    label_studio_command = [
        *(label_studio_executable, "start", "--no-browser", "--internal-host", "127.0.0.1"),
        *("--data-dir", directory / "label-studio", "--username", "user@example.com", "--password", token),
        *("--user-token", token, "--enable-legacy-api-token"),
    ]
    # Only PATH is inherited, so that the settings of an existing installation, such as its database, do not apply.
    label_studio_environment = {"PATH": os.environ["PATH"], "HOME": str(directory), "PYTHONPATH": str(directory)}
    label_studio_environment |= LABEL_STUDIO_ENVIRONMENT
    (directory / "round_trip_settings.py").write_text(SETTINGS_MODULE_SOURCE)
    headers = {"Authorization": f"Token {token}"}
    with (
        run_server(backend_command, os.environ, backend_log_path) as backend_url,
        run_server(label_studio_command, label_studio_environment, directory / "label-studio.log") as label_studio_url,
        httpx.Client(base_url=label_studio_url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False) as http,
    ):
        client = LabelStudioClient(http, backend_url, token)
        print(f"Label Studio {client.get_json('/api/version/')['release']}", flush=True)
        check_unusable_config(client, backend_log_path)
        check_live_predictions(client, project)
        check_large_request(client, project)
        check_model_versions(client, project, batch_tasks)
        check_batch_round_trip(client, project, batch_tasks, directory / "export.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("executable", type=Path, help="the path of the label-studio command")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        run_checks(options.executable, Path(directory))


if __name__ == "__main__":
    main()
