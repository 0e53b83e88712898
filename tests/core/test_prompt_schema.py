import base64
import io
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from primacut_core.errors import PrimacutError
from primacut_core.schemas.local_options import load_prompts
from primacut_core.schemas.options import parse_options
from primacut_core.schemas.prompts import (
    Prompt,
    attach_masks,
    check_prompt_geometry,
    decode_prompt_mask,
    detach_masks,
    parse_prompts,
    resolve_prompts,
)

MASK = np.eye(3, 4, dtype=bool)
LABELS = MASK.view(np.uint8)
POINT = {"points": [[1, 2]]}


def encode_png(image):
    image.save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def build_palette_image(indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(palette)
    return image


MASK_BASE64 = encode_png(Image.fromarray(MASK))


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ("[{", "prompts: invalid JSON"),
        ("[" * 100_000, "prompts: invalid JSON"),
        (POINT, "prompts: expected a JSON list"),
        ([POINT] * 1001, "prompts: 1001 exceed the limit of 1000"),
        ([{"points": [[1, 2]] * 250}] * 41, "10250 points exceed"),
        ([POINT, 3], "prompts[1]: expected a JSON object"),
        ([{"label": 2}], "prompts[0]: needs at least one of"),
        ([{"point": [1, 2]}], "prompts[0]: 'point' is not a field"),
        ([{"points": [1, 2]}], "prompts[0].points: [1, 2] is not a list of points"),
        ([{"points": [[1, 2]] * 257}], "prompts[0].points: 257 points exceed"),
        ([{"points": [[-1, 2]]}], "prompts[0].points: [-1, 2] is outside"),
        ([{"points": [[4, 2]]}], "prompts[0].points: [4, 2] is outside the 4x3 frame"),
        ([POINT | {"negative_points": [[0, 3]]}], "prompts[0].negative_points: [0, 3] is outside"),
        ('[{"points": [[NaN, 1]]}]', "prompts[0].points"),
        ([{"points": [[10**400, 1]]}], "prompts[0].points"),
        ([{"negative_points": [[1, 1]]}], "prompts[0]: label 1 has only negative_points"),
        ([{"box": [0, 0, 0, 1]}], "prompts[0].box"),
        ([{"box": [2, 1, 3, 2]}], "prompts[0].box: [2, 1, 3, 2] extends outside"),
        ([{"box": [0, 0, 1, 1]}, {"box": [1, 1, 1, 1]}], "prompts[1].box: label 1 already has"),
        ([POINT | {"label": 33}], "prompts[0].label: 33 is not an integer from 1 to 32"),
        ([POINT | {"frame_index": 1.5}], "prompts[0].frame_index"),
        ([POINT | {"frame_index": 9}], "prompts[0].frame_index: 9 is outside the range"),
        ([{"mask": "mask.png"}], "prompts[0].mask: 'mask.png' is not a valid PNG in base64"),
        ([{"mask": MASK_BASE64[:60]}], "prompts[0].mask"),
        ([{"mask": "sha256:" + "0" * 64}], "prompts[0].mask"),
        ([{"mask": encode_png(Image.new("1", (8, 6)))}], "prompts[0].mask: its size, 8x6, differs"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_prompt_is_refused_by_name(prompts, message):
    def validate_prompts():
        parsed = parse_options({"prompts": prompts}).prompts
        check_prompt_geometry(parsed, 4, 3)
        resolve_prompts(parsed, 10, 20)

    with pytest.raises(PrimacutError, match=re.escape(message)):
        validate_prompts()


@given(
    st.dictionaries(
        st.sampled_from(list(Prompt.model_fields)),
        st.recursive(st.none() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=5),
    )
)
def test_any_prompt_is_refused_or_survives_storage(item):
    try:
        (prompt,) = parse_prompts([item])
    except PrimacutError:
        return
    assert Prompt.model_validate_json(prompt.model_dump_json()) == prompt


def test_resolve_prompts_combines_the_same_frame_and_label():
    box = [0, 0, 4, 3]
    prompts = parse_prompts([POINT | {"frame_index": 20}, POINT, {"frame_index": 10, "box": box}])
    check_prompt_geometry(prompts, 4, 3)
    assert resolve_prompts(prompts, 10, 20) == parse_prompts(
        [POINT | {"frame_index": 10, "box": box}, POINT | {"frame_index": 20}]
    )


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(MASK),
        Image.fromarray(LABELS),
        Image.fromarray(MASK.astype(np.uint16) * 256),
        Image.fromarray(np.dstack([0 * LABELS, 0 * LABELS, LABELS])),
        Image.fromarray(255 * LABELS).convert("RGBA"),
        Image.fromarray(np.dstack([0 * LABELS] * 3 + [255 * LABELS])),
        build_palette_image(LABELS, [0, 0, 0, 128, 0, 0]),
        build_palette_image(1 - LABELS, [255, 255, 255, 0, 0, 0]),
    ],
    ids=["1-bit", "label", "16-bit", "blue", "opaque", "alpha", "palette", "reordered-palette"],
)
def test_decode_prompt_mask(image):
    assert np.array_equal(decode_prompt_mask(encode_png(image)), MASK)


def test_detached_masks_are_digests_and_attach_again():
    prompts = parse_prompts([{"mask": MASK_BASE64}, POINT])
    detached, png_by_digest = detach_masks(prompts)
    assert [prompt.mask for prompt in detached] == [f"sha256:{next(iter(png_by_digest))}", None]
    assert attach_masks(detached, png_by_digest.__getitem__) == prompts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_prompts_file_in_any_encoding_with_a_relative_mask_path(tmp_path, encoding, newline):
    (tmp_path / "mäsk.png").write_bytes(base64.b64decode(MASK_BASE64))
    text = json.dumps([{"mask": "mäsk.png"}, POINT], indent=2, ensure_ascii=False)
    (tmp_path / "prompts.json").write_text(text, encoding, newline=newline)
    assert load_prompts(tmp_path / "prompts.json") == [{"mask": MASK_BASE64}, POINT]


def test_python_prompts_take_arrays():
    (prompt,) = parse_prompts(load_prompts([{"mask": MASK, "points": np.array([[1, 2]])}]))
    assert prompt.points == ((1, 2),)
    assert np.array_equal(decode_prompt_mask(prompt.mask), MASK)


def test_unreadable_prompts_file_or_mask_is_named(tmp_path):
    path = tmp_path / "prompts.json"
    with pytest.raises(PrimacutError, match=r"cannot read .*prompts\.json"):
        load_prompts(path)
    path.write_text('[{"mask": "missing.png"},\n]')
    with pytest.raises(PrimacutError, match=r"prompts\.json: invalid JSON: .* line 1"):
        load_prompts(path)
    path.write_text('[{"mask": "missing.png"}]')
    with pytest.raises(PrimacutError, match=r"prompts\[0\]\.mask: cannot read .*missing\.png"):
        load_prompts(path)
