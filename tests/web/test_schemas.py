import json

import msgspec
import pytest

from crf_al.errors import InputError
from crf_al.web.schemas import Int64, build_json_response, validate_body, validate_unicode


class ExampleRequest(msgspec.Struct):
    text: str
    offsets: list[Int64] = []


@pytest.mark.parametrize(
    ("json_value", "expected_substring"),
    [
        ([], "Expected `object`"),
        ({}, "missing required field `text`"),
        ({"text": 1}, "$.text"),
        ({"text": "", "offsets": [0, True]}, "$.offsets[1]"),
        ({"text": "", "offsets": [2**63]}, "$.offsets[0]"),
        ({"text": "", "\ud83d": 1}, "surrogate"),
    ],
)
def test_validate_body_names_invalid_field(json_value, expected_substring):
    with pytest.raises(InputError) as error_info:
        validate_body(json_value, ExampleRequest)
    assert expected_substring in str(error_info.value)


def test_json_response_round_trips_struct_with_unpaired_surrogate():
    json_value = {"text": "조명 \ud83d", "offsets": [2**63 - 1]}
    response = build_json_response(validate_body(json_value, ExampleRequest))
    assert json.loads(response.body.decode()) == json_value


def test_validate_unicode_reports_surrogate_index():
    validate_unicode("🎉", "term")
    with pytest.raises(InputError, match='"term" has a lone surrogate at index 2'):
        validate_unicode("ab\ud83d", "term")
