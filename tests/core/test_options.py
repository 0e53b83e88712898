import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from primacut_core.errors import PrimacutError
from primacut_core.schemas.local_options import encode_form_fields
from primacut_core.schemas.options import (
    OPTION_SPECS,
    Options,
    build_option_schemas,
    inherit_options,
    parse_options,
)
from primacut_core.settings import load_settings

RELEASED_OPTIONS = {
    "method",
    "quality",
    "objects",
    "formats",
    "background",
    "start",
    "end",
    "webhook",
}
POINT = {"points": [[1, 2]]}
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.from_regex(r"[\d:.,]+"),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(), children, max_size=2)
    ),
    max_leaves=5,
)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("quality", " BEST\n", "best"),
        ("quality", "", "standard"),
        ("objects", " 3 ", 3),
        ("formats", ["COCO, webm,", "coco"], ["masks", "coco", "webm"]),
        ("formats", '["rgba"]', ["masks", "rgba"]),
        ("background", "Navy", "#000080"),
        ("background", "0F0", "#00ff00"),
        ("background", "rgb(1, 2, 3)", "#010203"),
        ("background", " Blur", "blur"),
        ("start", "1:02:03.5", 3723.5),
        ("start", "90:00", 5400),
        ("end", " 1.5", 1.5),
        ("dilation_pixels", "-3", -3),
        ("allow_truncated", "On", True),
        ("allow_truncated", False, False),
        ("keep_labels", 1, [1]),
        ("class_name", " tench, Tinca ", "tench, Tinca"),
        ("metadata", '{"order": [1]}', {"order": [1]}),
        ("source_url", "https://a.test/a/../b%2Fc?x=%7e", "https://a.test/a/../b%2Fc?x=%7e"),
    ],
)
def test_parse_options_normalizes_value(name, value, expected):
    assert getattr(parse_options({name: value}), name) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"quality": "ultra"}, "fast, standard, best"),
        ({"formats": "gif"}, "masks, davis"),
        ({"qualty": "fast"}, "method, quality"),
        ({"objects": "0"}, "objects: '0' is not an integer from 1 to 32"),
        ({"objects": True}, "objects"),
        ({"start": "1,5"}, "not a time"),
        ({"start": "1:75"}, "not a time"),
        ({"start": "nan"}, "start"),
        ({"start": "-1"}, "start"),
        ({"start": "9" * 400}, "start"),
        ({"start": "9" * 400 + ":00"}, "start"),
        ({"start": "2", "end": "1"}, "later than start"),
        ({"background": "#00ff0080"}, "opaque"),
        ({"webhook": "file:///etc/passwd"}, "webhook"),
        ({"source_url": "s3://bucket/key"}, "source_url"),
        ({"source_url": "http://a.test/v", "parent_job_id": "a"}, "mutually exclusive"),
        ({"metadata": "[1]"}, "metadata: expected a JSON object"),
        ({"metadata": {"a": "x" * 4096}}, "limit of 4096"),
        ({"metadata": '{"a": NaN}'}, "metadata"),
        ({"metadata": '{"a":' + "[" * 300 + "]" * 300 + "}"}, "levels deep"),
        ({"keep_labels": "2"}, "keep_labels: label 2 cannot occur"),
        ({"class_name": "a\nb"}, "control character"),
        ({"class_name": ["a", "b"], "objects": 3}, "2 names for 3 labels"),
        ({"class_name": "a:b", "formats": "cvat"}, "format cvat cannot hold"),
        ({"method": "aco", "prompts": [POINT]}, "method aco takes none"),
        ({"method": "sam2"}, "sam2 needs prompts"),
        ({"method": "sam2", "prompts": [POINT], "prompt_mode": "correct"}, "needs select"),
    ],
)
def test_parse_options_error_names_the_cause(values, message):
    with pytest.raises(PrimacutError, match=message) as raised:
        parse_options(values)
    assert raised.value.code == "invalid_option"


@pytest.mark.parametrize("name", OPTION_SPECS)
@given(value=JSON_VALUES)
def test_any_value_is_refused_or_survives_storage_and_form_encoding(name, value):
    try:
        options = parse_options({name: value})
    except PrimacutError:
        return
    assert Options.model_validate_json(options.model_dump_json()) == options
    if name != "prompts":  # Locally, text names a file.
        assert parse_options(encode_form_fields({name: value})) == options


def test_new_options_are_omitted_while_unset():
    blank = dict.fromkeys(OPTION_SPECS, "") | {"prompt_mode": "select", "dilation_pixels": 0}
    assert parse_options(blank).model_dump().keys() == RELEASED_OPTIONS
    assert parse_options({"dilation_pixels": 2}).model_dump().keys() - RELEASED_OPTIONS == {
        "dilation_pixels"
    }


def test_stored_options_of_a_later_version_are_preserved():
    stored = {"method": "later", "formats": ["masks", "later"], "objects": 99, "feathering": 2}
    options = Options.model_validate(stored)
    assert options.model_extra == {"feathering": 2}
    assert stored.items() <= options.model_dump().items()


def test_redaction_removes_credentials():
    options = parse_options(
        {
            "source_url": "https://ann:secret@a.test/v.mp4?signature=secret#secret",
            "metadata": {"note": "secret"},
            "webhook": "https://a.test/hook",
        }
    )
    assert options.redact_for_job().source_url == "https://a.test/v.mp4"
    assert "secret" not in options.redact_for_job().model_dump_json()
    assert "signature" not in repr(options)
    assert options.redact_for_manifest() == Options()
    with pytest.raises(PrimacutError) as raised:
        parse_options({"source_url": "ftp://a.test/v?signature=secret"})
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"objects": 2}, {1: "object", 2: "object"}),
        ({"objects": 2, "class_name": "dog"}, {1: "dog", 2: "dog"}),
        ({"objects": 2, "class_name": "man, dog"}, {1: "man", 2: "dog"}),
        ({"objects": 2, "class_name": '["a, b", "c"]'}, {1: "a, b", 2: "c"}),
        ({"objects": 3, "keep_labels": "3,2", "class_name": ["a", "b", "c"]}, {2: "b", 3: "c"}),
        ({"prompts": [POINT, POINT | {"label": 5}], "class_name": ["a", "b"]}, {1: "a", 5: "b"}),
    ],
)
def test_get_class_name(values, expected):
    options = parse_options(values)
    assert {label: options.get_class_name(label) for label in expected} == expected


def test_child_inherits_unsent_options_and_resets_blank_ones():
    parent = parse_options(
        {
            "quality": "best",
            "objects": 2,
            "start": 1,
            "dilation_pixels": 4,
            "background_file": "beach.png",
            "webhook": "https://a.test/hook",
            "metadata": {"a": 1},
            "source_url": "https://a.test/v.mp4",
        }
    )
    request = {"parent_job_id": "p", "start": None, "dilation_pixels": " ", "keep_labels": "2"}
    expected = {"quality": "best", "objects": 2, "keep_labels": 2, "parent_job_id": "p"}
    assert inherit_options(parent, request, first_frame=24) == parse_options(
        expected | {"background_file": "beach.png"}
    )
    assert inherit_options(parent, {"background": "red"}, first_frame=24).background_file is None
    with pytest.raises(PrimacutError, match="later than start"):
        inherit_options(parent, {"end": 0.5}, first_frame=24)


def test_child_prompts_replace_those_with_the_same_frame_and_label():
    other_label, other_frame = POINT | {"label": 2}, POINT | {"frame_index": 30}
    parent = parse_options({"start": 1, "prompts": [POINT, other_label, other_frame]})
    box = {"frame_index": 24, "box": [0, 0, 5, 5]}
    child = inherit_options(parent, {"prompts": json.dumps([box])}, first_frame=24)
    assert child.prompts == parse_options({"prompts": [other_label, other_frame, box]}).prompts
    assert inherit_options(parent, {"prompts": []}, first_frame=24) == parent
    assert inherit_options(parent, {"prompts": ""}, first_frame=24).prompts == []


def test_request_schemas_describe_every_option():
    schemas = build_option_schemas()
    assert schemas.keys() == Options.model_fields.keys()
    assert all(schema["description"].endswith(".") for schema in schemas.values())
    assert "sam2" in schemas["method"]["enum"]


def test_api_keys_ignore_whitespace_and_empty_entries(monkeypatch):
    monkeypatch.setenv("PRIMACUT_API_KEYS", " ann : k:1 ,\nbob:k2,ann:k3,")
    assert load_settings().api_keys == {"k:1": "ann", "k2": "bob", "k3": "ann"}


@pytest.mark.parametrize("keys", ["hunter2", "ann:hunter2,bob:hunter2", "ann:hunter2 bob:x", ","])
def test_invalid_api_keys_are_not_echoed(monkeypatch, keys):
    monkeypatch.setenv("PRIMACUT_API_KEYS", keys)
    with pytest.raises(PrimacutError, match="PRIMACUT_API_KEYS") as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)
