"""The routes of `crfal serve`: /tag, and Label Studio's ML backend protocol."""

from __future__ import annotations

import hashlib
import reprlib
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import msgspec
from msgspec import Struct
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from crf_al.errors import InputError
from crf_al.formats import build_label_studio_results, pop_record_id, serialize_record
from crf_al.tag_stream import mark_as_prediction
from crf_al.tagger import Tagger
from crf_al.text import Record, Span, make_label_resolver
from crf_al.web.schemas import WEBHOOK_PATH, build_application, build_json_response, build_post_route

JsonObject = dict[str, Any]

MAX_PREDICT_REQUEST_BYTES = 512 * 2**20
"""Label Studio sends all selected tasks in one request. Its own uploads go up to 250 MiB, and it adds task metadata."""
_PLAIN_TEXT_DATA_KEY = "$undefined$"
"""The key under which Label Studio stores each line of an uploaded plain text file."""


class LabelStudioTask(msgspec.Struct):
    data: Any = None


class SetupRequest(msgspec.Struct):
    label_config: str | None = msgspec.field(default=None, name="schema")


class PredictRequest(msgspec.Struct):
    tasks: list[LabelStudioTask]
    label_config: str | None = None


class LabelsControl(Struct, frozen=True, kw_only=True):
    """A `<Labels>` tag of a labeling configuration, and the `<Text>` tag that it annotates."""

    from_name: str
    to_name: str
    data_key: str
    """The key of the text in a task's `data`."""
    label_mapping: dict[str, str]
    """Maps each of the tagger's labels that the control accepts to its name in Label Studio."""


def build_prediction_application(tagger: Tagger) -> Starlette:
    """Return the application that serves `tagger`."""
    tagger.tag("warm up")  # Loads the analyzer, so that a slow start or a missing extra does not hit a request.
    model_version = _compute_model_version(tagger)

    async def handle_health(_: Request) -> Response:
        return build_json_response({"status": "UP", "model_version": model_version, "labels": tagger.labels})

    async def handle_webhook(_: Request) -> Response:
        """Acknowledge an event. This route needs no token, so it must not read the body or return any data."""
        return build_json_response({"status": "ignored"})

    def handle_tag(body: object) -> object:
        """Return the tagged records in the shape of the request: a list, one record, or `{"records": [...]}`."""
        if isinstance(body, list):
            return _tag_json_records(tagger, body)
        if isinstance(body, dict) and "text" in body:
            return _tag_json_records(tagger, [body])[0]
        if isinstance(body, dict) and "texts" in body:
            if not isinstance(body["texts"], list):
                raise InputError(f'"texts" must be a list, got {reprlib.repr(body["texts"])}.')
            return {"records": _tag_json_records(tagger, body["texts"])}
        raise InputError('Send {"text": "..."} for one text, or {"texts": ["...", "..."]} for many.')

    def handle_setup(body: SetupRequest) -> JsonObject:
        # Label Studio reports a failure of /setup to its user, but only logs one of /predict.
        _parse_label_config(body.label_config or "", tagger.labels)
        return {"model_version": model_version}

    def handle_predict(body: PredictRequest) -> JsonObject:
        controls = _parse_label_config(body.label_config or "", tagger.labels)
        predictions = [
            _build_prediction(regions, model_version) for regions in _predict_regions(tagger, controls, body.tasks)
        ]
        return {"results": predictions, "model_version": model_version}

    return build_application(
        [
            Route("/", handle_health),
            Route("/health", handle_health),
            build_post_route("/tag", object, handle_tag),
            # Label Studio keeps only the status code of an error response.
            build_post_route("/setup", SetupRequest, handle_setup, log_errors=True),
            build_post_route(
                "/predict", PredictRequest, handle_predict, max_body_bytes=MAX_PREDICT_REQUEST_BYTES, log_errors=True
            ),
            Route(WEBHOOK_PATH, handle_webhook, methods=["POST"]),
        ]
    )


def _compute_model_version(tagger: Tagger) -> str:
    """Return a hash of the model. Label Studio requests a task's prediction again only when it changes."""
    header, arrays = tagger.to_arrays()
    model_hash = hashlib.blake2b(repr(header).encode(), digest_size=5)
    for name in sorted(arrays):
        model_hash.update(arrays[name].tobytes())
    return f"crfal-{model_hash.hexdigest()}"


def _tag_json_records(tagger: Tagger, json_records: Sequence[object]) -> list[JsonObject]:
    records = [_parse_record(json_record) for json_record in json_records]
    text_spans = tagger.tag_many([record.text for record in records])
    return list(map(serialize_record, map(mark_as_prediction, records, text_spans)))


def _parse_record(json_record: object) -> Record:
    if isinstance(json_record, str):
        return Record(json_record)
    if not isinstance(json_record, dict):
        raise InputError(f'Each text must be a string or an object with "text", got {reprlib.repr(json_record)}.')
    text = json_record.get("text")
    if not isinstance(text, str):
        raise InputError(f'"text" must be a string, got {reprlib.repr(text)}.')
    return Record(text, id=pop_record_id(json_record), fields=json_record)


def _parse_label_config(label_config: str, labels: Sequence[str]) -> list[LabelsControl]:
    """Return the controls of the XML `label_config` that accept one of `labels`, or raise an InputError if none does.

    An empty `label_config` stands for Label Studio's named entity template.
    """
    if not label_config.strip():
        identity_mapping = {label: label for label in labels}
        return [LabelsControl(from_name="label", to_name="text", data_key="text", label_mapping=identity_mapping)]
    if "<!DOCTYPE" in label_config:
        raise InputError("The labeling configuration has a DOCTYPE. Remove it.")
    try:
        root = ElementTree.fromstring(label_config)
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"The labeling configuration is not XML ({error}). Correct it.") from error

    data_keys = {
        text_element.get("name"): text_element.get("value", "").removeprefix("$")
        for text_element in root.iter("Text")
        if text_element.get("valueType") != "url"
    }
    controls = []
    for labels_element in root.iter("Labels"):
        from_name = labels_element.get("name", "")
        label_mapping = _build_label_mapping(labels_element, labels)
        to_names = map(str.strip, labels_element.get("toName", "").split(","))
        controls += [
            LabelsControl(
                from_name=from_name, to_name=to_name, data_key=data_keys[to_name], label_mapping=label_mapping
            )
            for to_name in to_names
            if label_mapping and to_name in data_keys
        ]
    if not controls:
        raise InputError(
            "The labeling configuration needs a <Text> tag that holds the text, not its URL, "
            f"and <Labels> for it with at least one of: {', '.join(labels)}."
        )
    return controls


def _build_label_mapping(labels_element: ElementTree.Element, labels: Sequence[str]) -> dict[str, str]:
    """Map each of `labels` to the name of the first `<Label>` in `labels_element` that accepts it."""
    # A variable, as in value="$labels", means that each task has its own labels.
    if "$" in labels_element.get("value", ""):
        return {label: label for label in labels}
    resolve_label = make_label_resolver(labels)
    label_mapping: dict[str, str] = {}
    for label_element in labels_element.iter("Label"):
        value = label_element.get("value", "")
        alias = label_element.get("alias", "")
        for name in (value, alias, *label_element.get("predicted_values", "").split(",")):
            if label := resolve_label(name):
                label_mapping.setdefault(label, alias or value)
    return label_mapping


def _predict_regions(
    tagger: Tagger, controls: Sequence[LabelsControl], tasks: Sequence[LabelStudioTask]
) -> list[list[JsonObject]]:
    """Return a list of regions for each task, even one without text, because Label Studio pairs them by index."""
    regions_by_task: list[list[JsonObject]] = [[] for _ in tasks]
    data_keys = {control.to_name: control.data_key for control in controls}
    for to_name, data_key in data_keys.items():
        text_controls = [control for control in controls if control.to_name == to_name]
        texts = [_get_task_text(task.data, data_key) for task in tasks]
        for regions, text, spans in zip(regions_by_task, texts, tagger.tag_many(texts), strict=True):
            regions.extend(_convert_to_regions(text, spans, text_controls))
    return regions_by_task


def _convert_to_regions(text: str, spans: Sequence[Span], controls: Sequence[LabelsControl]) -> list[JsonObject]:
    """Return a region for each span, in the first of `controls` that accepts its label. Other spans are omitted."""
    regions = []
    for control in controls:
        label_mapping = control.label_mapping
        mapped_spans = [span._replace(label=label_mapping[span.label]) for span in spans if span.label in label_mapping]
        regions += build_label_studio_results(text, mapped_spans, control.from_name, control.to_name)
        spans = [span for span in spans if span.label not in label_mapping]
    return regions


def _build_prediction(regions: Sequence[JsonObject], model_version: str) -> JsonObject:
    return {
        # Label Studio merges regions that share an id.
        "result": [region | {"id": f"crfal-{index}"} for index, region in enumerate(regions)],
        "score": min((region["score"] for region in regions), default=1.0),
        "model_version": model_version,
    }


def _get_task_text(task_data: object, data_key: str) -> str:
    """Return the string at `data_key`, which may be a dotted path, or "" if there is none."""
    if not isinstance(task_data, dict):
        return ""
    value = task_data.get(data_key, task_data.get(_PLAIN_TEXT_DATA_KEY))
    if value is None and "." in data_key:
        outer_key, _, inner_key = data_key.partition(".")
        return _get_task_text(task_data.get(outer_key), inner_key)
    return value if isinstance(value, str) else ""
