"""The routes of `crfal serve`. Label Studio's SDK validates the predictions."""

import contextlib
import http.client
import json

import httpx
import pytest

from crf_al import limits
from crf_al.web.prediction_routes import MAX_PREDICT_REQUEST_BYTES

TEXT = "🎉 dim the lamp in the kitchen"
LABEL_CONFIG = """<View>
  <Labels name="things" toName="body"><Label value="Appliance" predicted_values="device,gadget"/></Labels>
  <Labels name="places" toName="body"><Label value="Room" alias="r"/><Label value="Garden"/></Labels>
  <Choices name="mood" toName="body"><Choice value="ROOM"/></Choices>
  <Text name="body" value="$content"/>
</View>"""


@pytest.fixture(scope="module")
def server(smart_home_dataset, make_project, start_module_server):
    project = make_project(smart_home_dataset.corpus_path, smart_home_dataset.dictionary)
    project.train()
    return start_module_server("serve", project)


def post_json(server, path, body, expected_status=200):
    response = server.http.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == expected_status, response.text
    return response.json()


def test_tag_route_matches_tag_command(server, run_cli):
    record = {"id": 7, "text": TEXT, "source": "chat"}
    tagged_record = post_json(server, "/tag", record)
    command_result = run_cli(
        "tag", "-", "--input-format", "jsonl", "--project", server.project.path, input=json.dumps(record)
    )
    assert tagged_record == json.loads(command_result.stdout)
    assert [TEXT[span["start"] : span["end"]] for span in tagged_record["spans"]] == ["lamp", "kitchen"]


def test_tag_route_preserves_text_order(server):
    texts = [TEXT, "", "half \ud83d of a lamp", "The lamp is on. " * 200]
    records = post_json(server, "/tag", {"texts": texts})["records"]
    assert [record["text"] for record in records] == texts
    assert [len(record["spans"]) for record in records] == list(map(len, server.project.tagger().tag_many(texts)))
    assert post_json(server, "/tag", [texts[0], {"text": ""}]) == records[:2]
    assert post_json(server, "/tag", []) == []


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (b"", "not JSON"),
        (b'{"text": "\xff"}', "not JSON"),
        (b'{"text": "a", "size": NaN}', "not JSON"),
        (b"[" * 100_000, "not JSON"),
        ({"txt": "a"}, "for one text"),
        ({"text": 3}, "must be a string"),
        ({"texts": "a"}, "must be a list"),
        ([None], "Each text"),
        ({"text": "a" * (limits.MAX_RECORD_CHARACTERS + 1)}, "Split it"),
    ],
    ids=range(9),
)
def test_tag_route_explains_invalid_body(server, body, expected_message):
    assert expected_message in post_json(server, "/tag", body, 400)["error"]


def test_tag_route_limits_body_size(server):
    body = b" " * (limits.MAX_REQUEST_BYTES - 2) + b"[]"
    assert post_json(server, "/tag", body) == []
    assert "fewer texts" in post_json(server, "/tag", body + b" ", 413)["error"]
    assert server.http.post("/tag", content=iter([body, b" "])).status_code == 413


def test_prediction_routes_apply_access_control(server):
    assert server.http.post("/tag", json=[], headers={"Origin": "http://example.test"}).status_code == 403
    assert server.http.get("/health", headers={"Host": "example.test"}).status_code == 403
    assert "error" in server.http.get("/tag").json()


def test_predict_route_returns_valid_label_studio_predictions(server):
    sdk = pytest.importorskip("label_studio_sdk.label_interface", reason="This test needs the dev extra.")
    assert server.http.get("/health").json()["status"] == "UP"
    model_version = post_json(server, "/setup", {"project": "1.17", "schema": LABEL_CONFIG, "extra_params": None})[
        "model_version"
    ]
    tasks = [{"id": index, "data": data} for index, data in enumerate([{"content": TEXT}, {}, {"$undefined$": TEXT}])]
    request = {"tasks": tasks, "project": "1.17", "label_config": LABEL_CONFIG, "params": {"context": None}}
    prediction, empty_prediction, plain_text_prediction = post_json(server, "/predict", request)["results"]

    interface = sdk.LabelInterface(LABEL_CONFIG)
    for candidate in (prediction, empty_prediction):
        assert interface.validate_prediction(candidate, return_errors=True) == []
        assert sdk.objects.PredictionValue(**candidate).model_version == model_version
    assert [(region["from_name"], region["value"]) for region in prediction["result"]] == [
        ("things", {"start": 10, "end": 14, "text": "lamp", "labels": ["Appliance"]}),
        ("places", {"start": 22, "end": 29, "text": "kitchen", "labels": ["r"]}),
    ]
    assert empty_prediction["result"] == []
    assert plain_text_prediction == prediction
    prediction["result"][0]["value"]["labels"] = ["DEVICE"]
    assert not interface.validate_prediction(prediction)
    post_json(server, "/webhook", {"action": "ANNOTATION_CREATED"})


@pytest.mark.parametrize(
    ("label_config", "task_data"),
    [
        (None, {"text": TEXT}),
        ('<View><Labels name="l" toName="t" value="$own"/><Text name="t" value="$a.b"/></View>', {"a": {"b": TEXT}}),
    ],
)
def test_predict_route_keeps_all_labels_without_label_list(server, label_config, task_data):
    (prediction,) = post_json(server, "/predict", {"tasks": [{"data": task_data}], "label_config": label_config})[
        "results"
    ]
    assert [region["value"]["labels"] for region in prediction["result"]] == [["DEVICE"], ["ROOM"]]


@pytest.mark.parametrize(
    ("label_config", "expected_message"),
    [
        ("<View>", "not XML"),
        ("<!DOCTYPE View><View/>", "DOCTYPE"),
        ("<View/>", "at least one of: DEVICE"),
        (LABEL_CONFIG.replace("<Text", '<Text valueType="url"'), "not its URL"),
        ('<View><Labels name="l" toName="t"><Label value="LOC"/></Labels><Text name="t"/></View>', "at least one of"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize(("path", "config_field"), [("/setup", "schema"), ("/predict", "label_config")])
def test_backend_rejects_and_logs_unusable_label_config(server, path, config_field, label_config, expected_message):
    error_message = post_json(server, path, {"tasks": [], config_field: label_config}, 400)["error"]
    assert expected_message in error_message
    assert server.read_stderr().endswith(f"Rejected POST {path}: {error_message}\n")


def test_predict_route_accepts_body_above_tag_limit(server):
    task = {"data": {"text": TEXT, "source": "a" * 2**20}}
    task_count = limits.MAX_REQUEST_BYTES // 2**20 + 1
    predictions = post_json(server, "/predict", {"tasks": [task] * task_count})["results"]
    assert [len(prediction["result"]) for prediction in predictions] == [2] * task_count


def test_predict_route_rejects_and_logs_oversized_body(server):
    url = httpx.URL(server.url)
    # httpx would insist on sending as many bytes as Content-Length declares.
    with contextlib.closing(http.client.HTTPConnection(url.host, url.port)) as connection:
        connection.request("POST", "/predict", headers={"Content-Length": MAX_PREDICT_REQUEST_BYTES + 1})
        assert connection.getresponse().status == 413
    assert "Rejected POST /predict: 413: the body exceeds the limit of 512 MiB" in server.read_stderr()


def test_webhook_is_the_only_route_without_token(server, start_server):
    client = start_server("serve", server.project, "--token", "secret").http
    assert client.post("/webhook", json={"action": "TASKS_CREATED"}).json() == {"status": "ignored"}
    for path in ("/setup", "/predict", "/tag", "/webhook/", "/webhook/%2e%2e/tag"):
        assert client.post(path, json={}).status_code == 401
    for path in ("/", "/health", "/webhook"):
        assert client.get(path).status_code == 401
    assert client.post("/webhook", headers={"Origin": "http://example.test"}).status_code == 403
