"""A job's options, defined once for forms, JSON, OpenAPI, flags and Python arguments.

`Options` reads stored and received data tolerantly: it checks only types, and preserves fields
of later versions in `model_extra`. A request goes through `parse_options`, which is strict.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, ValidationError

from primacut_core.errors import PrimacutError
from primacut_core.schemas import option_values
from primacut_core.schemas.formats import DEFAULT_CLASS_NAME, FORMATS, METHODS, QUALITIES
from primacut_core.schemas.option_values import parse_choice, parse_integer, parse_list, parse_text
from primacut_core.schemas.prompts import (
    MAX_LABEL,
    Prompt,
    check_prompt_set,
    detach_masks,
    merge_prompts,
    parse_prompts,
)

PROMPT_METHODS = ("csnet", "sam2")
PROMPT_MODES = ("select", "correct")
MAX_OBJECT_COUNT = MAX_LABEL
MAX_DILATION_PIXELS = 512
# These describe one request and not its result: no child job inherits them, no manifest has them.
REQUEST_OPTIONS = ("webhook", "metadata", "source_url", "parent_job_id")
# These affect the exports, and not the masks.
EXPORT_OPTIONS = ("formats", "background", "background_file", "class_name")


@dataclass(frozen=True, eq=False)
class OptionSpec:
    """How a request states one option."""

    parse: Callable[[Any], Any]
    """Normalizes a nonblank value, or raises `ValueError`."""
    metavar: str | None
    """The flag's placeholder; None for a flag that takes no value."""
    schema: Mapping[str, Any] = field(default_factory=lambda: {"type": "string"})
    """The JSON Schema of the value in a JSON request."""
    is_repeatable: bool = False
    """Whether repeating the form field or flag makes a list."""
    needs_server: bool = False


def _build_choice_spec(choices: Collection[str], metavar: str) -> OptionSpec:
    schema = {"type": "string", "enum": list(choices)}
    return OptionSpec(partial(parse_choice, choices), metavar, schema)


def _build_integer_spec(minimum: int, maximum: int) -> OptionSpec:
    schema = {"type": "integer", "minimum": minimum, "maximum": maximum}
    return OptionSpec(partial(parse_integer, minimum, maximum), "N", schema)


def _build_list_spec(item: OptionSpec, normalize: Callable[[list[Any]], Any]) -> OptionSpec:
    return OptionSpec(
        lambda value: normalize([item.parse(each) for each in parse_list(value)]),
        item.metavar,
        {"type": "array", "items": item.schema},
        is_repeatable=True,
    )


def _omit_at_default(default: Any, description: str, *, is_secret: bool = False) -> Any:
    """A field that is not serialized while unset, since version 0.1 rejects unknown options."""
    return Field(
        default=default,
        description=description,
        exclude_if=lambda value: value == default,
        repr=not is_secret,
    )


_TIME_SPEC = OptionSpec(
    option_values.parse_seconds,
    "TIME",
    {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string"}]},
)
_URL_SCHEMA = {"type": "string", "format": "uri"}


class Options(BaseModel):
    """A job's options."""

    model_config = ConfigDict(extra="allow", frozen=True)

    method: Annotated[str, _build_choice_spec(METHODS, "METHOD")] = Field(
        default="csnet", description="The segmentation method; sam2 needs prompts."
    )
    quality: Annotated[str, _build_choice_spec(QUALITIES, "QUALITY")] = Field(
        default="standard", description="The trade-off between time and accuracy."
    )
    objects: Annotated[int, _build_integer_spec(1, MAX_OBJECT_COUNT)] = Field(
        default=1,
        description="1 gives all primary objects one label; more gives up to that many objects "
        "a label each.",
    )
    formats: Annotated[
        list[str],
        _build_list_spec(
            _build_choice_spec(FORMATS, "FORMAT"),
            lambda names: list(dict.fromkeys(["masks", *names])),
        ),
    ] = Field(default=["masks"], description="The outputs to make in addition to the masks.")
    background: Annotated[str, OptionSpec(option_values.parse_background, "COLOR")] = Field(
        default="#00ff00", description="For composite: a CSS color name, #rrggbb, rgb(…) or blur."
    )
    start: Annotated[float | None, _TIME_SPEC] = Field(
        default=None, description="Skip frames before this time: seconds, or [h:]m:s."
    )
    end: Annotated[float | None, _TIME_SPEC] = Field(
        default=None, description="Skip frames from this time on: seconds, or [h:]m:s."
    )
    webhook: Annotated[
        HttpUrl | None,
        OptionSpec(option_values.parse_webhook_url, "URL", _URL_SCHEMA, needs_server=True),
    ] = Field(default=None, description="A URL that gets a POST when the job ends.")

    prompts: Annotated[
        list[Prompt],
        OptionSpec(parse_prompts, "FILE", {"type": "array", "items": Prompt.model_json_schema()}),
    ] = _omit_at_default(
        [], "A JSON list of points, boxes and masks that mark objects; for csnet and sam2."
    )
    prompt_mode: Annotated[str, _build_choice_spec(PROMPT_MODES, "MODE")] = _omit_at_default(
        "select",
        "select gives only the prompted objects; correct gives the automatic result, with each "
        "prompt correcting or adding its label in its shot.",
    )
    keep_labels: Annotated[
        list[int],
        _build_list_spec(_build_integer_spec(1, MAX_LABEL), lambda labels: sorted(set(labels))),
    ] = _omit_at_default([], "Keep only these labels; they are not renumbered.")
    dilation_pixels: Annotated[
        int, _build_integer_spec(-MAX_DILATION_PIXELS, MAX_DILATION_PIXELS)
    ] = _omit_at_default(0, "Dilate the masks by this many pixels; a negative value erodes them.")
    # The value is the file's name. The caller holds its content.
    background_file: Annotated[
        str | None,
        OptionSpec(partial(parse_text, 1024), "FILE", {"type": "string", "format": "binary"}),
    ] = _omit_at_default(
        None,
        "For composite, in place of background: an image or a video, scaled to cover the frame. "
        "A video loops.",
    )
    class_name: Annotated[
        str | list[str],
        OptionSpec(
            option_values.parse_class_name,
            "NAME",
            {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]},
            is_repeatable=True,
        ),
    ] = _omit_at_default(
        DEFAULT_CLASS_NAME,
        "For the annotation formats: one name for all labels, or a list with one for each.",
    )
    allow_truncated: Annotated[
        bool, OptionSpec(option_values.parse_boolean, None, {"type": "boolean"})
    ] = _omit_at_default(False, "Segment the frames that a truncated file has, with a warning.")
    source_url: Annotated[
        str | None, OptionSpec(option_values.parse_source_url, "URL", _URL_SCHEMA)
    ] = _omit_at_default(
        None, "In place of a file: an http(s) URL to download the video from.", is_secret=True
    )
    parent_job_id: Annotated[
        str | None, OptionSpec(partial(parse_text, 64), "ID", needs_server=True)
    ] = _omit_at_default(
        None,
        "In place of a file: a succeeded job, whose video and options this job inherits. "
        "Prompts are added to the parent's.",
    )
    metadata: Annotated[
        dict[str, Any] | None,
        OptionSpec(option_values.parse_metadata, "JSON", {"type": "object"}, needs_server=True),
    ] = _omit_at_default(
        None, "A JSON object of at most 4 kB, returned as the job's metadata and in its webhook."
    )

    @property
    def has_palette_masks(self) -> bool:
        """Whether masks are palette PNGs, and not grayscale."""
        return self.objects > 1 or any(prompt.label > 1 for prompt in self.prompts)

    def get_possible_labels(self) -> list[int]:
        """The labels that the method can produce, ascending, before `keep_labels` is applied."""
        labels = {prompt.label for prompt in self.prompts}
        if not labels or self.prompt_mode == "correct":
            labels.update(range(1, self.objects + 1))
        return sorted(labels)

    def get_class_name(self, label: int) -> str:
        """A list is indexed by label; one too short for that names the kept labels in order."""
        names = [self.class_name] if isinstance(self.class_name, str) else self.class_name
        if len(names) == 1:
            return names[0]
        labels = self.keep_labels or self.get_possible_labels()
        keys = range(1, len(names) + 1) if len(names) >= labels[-1] else labels
        return dict(zip(keys, names, strict=False)).get(label, DEFAULT_CLASS_NAME)

    def redact_for_job(self) -> Self:
        """A copy for a job's `options`: no URL credentials, mask content or `metadata`."""
        source_url = self.source_url and option_values.redact_url(self.source_url)
        prompts, _ = detach_masks(self.prompts)
        return self.model_copy(
            update={"source_url": source_url, "prompts": prompts, "metadata": None}
        )

    def redact_for_manifest(self) -> Self:
        """A copy with only what determines the result; prompt masks are digests."""
        return self.redact_for_job().model_copy(update=dict.fromkeys(REQUEST_OPTIONS))


OPTION_SPECS: dict[str, OptionSpec] = {
    name: info.metadata[0] for name, info in Options.model_fields.items()
}


def parse_option_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Validate each of a request's values on its own. A blank or null one becomes None.

    Raises `PrimacutError` (`invalid_option`) that names the option.
    """
    parsed = {}
    for name, value in values.items():
        if name not in OPTION_SPECS:
            raise _build_error(
                f"{option_values.quote_value(name)} is not an option; use {', '.join(OPTION_SPECS)}"
            )
        spec = OPTION_SPECS[name]
        if spec.is_repeatable and isinstance(value, list) and all(map(_is_blank, value)):
            value = None
        try:
            parsed[name] = None if _is_blank(value) else spec.parse(value)
        except ValueError as error:
            raise _build_error(f"{name}: {error}") from None
    return parsed


def parse_options(values: Mapping[str, Any]) -> Options:
    """The options of a job that has no parent. A blank or null value means the default.

    Raises `PrimacutError` (`invalid_option`) that names the option.
    """
    return _build_options({}, parse_option_values(values))


def inherit_options(
    parent: Options, values: Mapping[str, Any], *, first_frame: int | None
) -> Options:
    """The options of a child job whose request has `values`.

    The child inherits what it does not send, except `REQUEST_OPTIONS`; a blank or null value
    resets an option. Its prompts are merged into the parent's. `first_frame` is the index of the
    parent's first frame, if known.
    """
    requested = parse_option_values(values)
    inherited = {name: value for name, value in parent if name not in REQUEST_OPTIONS}
    if requested.get("background"):
        inherited["background_file"] = None  # It would take precedence over the new value.
    if requested.get("prompts") is not None:
        has_same_start = (requested.get("start", parent.start) or 0) == (parent.start or 0)
        requested["prompts"] = merge_prompts(
            parent.prompts, requested["prompts"], first_frame if has_same_start else None
        )
    return _build_options(inherited, requested)


def build_option_schemas() -> dict[str, dict[str, Any]]:
    """The JSON Schema of each option in a request, with its description and default."""
    return {
        name: {**OPTION_SPECS[name].schema, "description": info.description}
        | ({} if info.default in (None, []) else {"default": info.default})
        for name, info in Options.model_fields.items()
    }


def check_cvat_class_names(class_name: str | list[str]) -> None:
    """Raise `PrimacutError` for a name that the `cvat` format's labelmap.txt cannot hold."""
    for name in [class_name] if isinstance(class_name, str) else class_name:
        if ":" in name or name.startswith("#") or name == "background":
            raise _build_error(
                f"class_name: format cvat cannot hold {name!r}; a name must not be 'background', "
                "start with '#' or contain ':'"
            )


def format_validation_error(error: ValidationError, *, prefix: str = "") -> str:
    """One line on what is invalid, without pydantic's echo of the input, which may be a secret."""
    causes = []
    for cause in error.errors():
        names = [f"{prefix}{name}".upper() if prefix else str(name) for name in cause["loc"][:1]]
        causes.append(": ".join([*names, cause["msg"].removeprefix("Value error, ")]))
    return "; ".join(causes)


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _build_options(inherited: Mapping[str, Any], requested: Mapping[str, Any]) -> Options:
    values = {**inherited, **requested}
    options = Options(**{name: value for name, value in values.items() if value is not None})
    class_name = requested.get("class_name")
    # With one label, a comma can only be part of the name.
    if isinstance(class_name, str) and "," in class_name and options.get_possible_labels()[1:]:
        names = parse_option_values({"class_name": class_name.split(",")})["class_name"]
        options = options.model_copy(update={"class_name": names or DEFAULT_CLASS_NAME})
    _check_combination(options)
    return options


def _check_combination(options: Options) -> None:
    if options.end is not None and options.end <= (options.start or 0):
        raise _build_error(
            f"end ({options.end:g}) must be later than start ({options.start or 0:g})"
        )
    if options.source_url and options.parent_job_id:
        raise _build_error("source_url and parent_job_id are mutually exclusive")
    if options.prompts and options.method not in PROMPT_METHODS:
        raise _build_error(
            f"prompts: method {options.method} takes none; use {' or '.join(PROMPT_METHODS)}"
        )
    if options.method == "sam2" and not options.prompts:
        raise _build_error("method sam2 needs prompts")
    if options.method == "sam2" and options.prompt_mode != "select":
        raise _build_error("prompt_mode: method sam2 has no automatic result, so it needs select")
    check_prompt_set(options.prompts, options.prompt_mode)
    if "cvat" in options.formats:
        check_cvat_class_names(options.class_name)
    possible_labels = options.get_possible_labels()
    if unknown_labels := set(options.keep_labels) - set(possible_labels):
        raise _build_error(
            f"keep_labels: label {min(unknown_labels)} cannot occur; with these objects and "
            f"prompts the labels are {', '.join(map(str, possible_labels))}"
        )
    label_count = len(options.keep_labels or possible_labels)
    if isinstance(options.class_name, list):
        name_count = len(options.class_name)
        last_label = (options.keep_labels or possible_labels)[-1]
        if name_count not in (1, label_count) and not last_label <= name_count <= MAX_LABEL:
            raise _build_error(
                f"class_name: {name_count} names for {label_count} labels; "
                "use one name, or one for each label"
            )


def _build_error(detail: str) -> PrimacutError:
    return PrimacutError("invalid_option", detail)
