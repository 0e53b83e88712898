"""The flags of `primacut segment` that derive from a job's options."""

import argparse
from collections.abc import Mapping
from typing import Any

from primacut_core.errors import PrimacutError
from primacut_core.schemas.local_options import load_prompts
from primacut_core.schemas.options import OPTION_SPECS, build_option_schemas

# By the prompt field that each sets: the flag, its coordinates and its description.
PROMPT_FLAGS = {
    "points": ("--point", "X,Y", "A pixel on the object."),
    "negative_points": ("--negative-point", "X,Y", "A pixel that is not on the object."),
    "box": ("--box", "X,Y,W,H", "A box around the object."),
}


def format_flag(option_name: str) -> str:
    return "--" + option_name.replace("_", "-")


def add_option_flags(command: argparse.ArgumentParser) -> None:
    """Add a flag for each option. One that is not used is absent from the parsed arguments."""
    group = command.add_argument_group("job options", argument_default=argparse.SUPPRESS)
    for name, schema in build_option_schemas().items():
        spec = OPTION_SPECS[name]
        flags = ["--format", "--formats"] if name == "formats" else [format_flag(name)]
        value: dict[str, Any] = {"metavar": spec.metavar, "action": "append"}
        group.add_argument(
            *flags,
            dest=name,
            help=_describe_option(name, schema).replace("%", "%%"),
            **(value if spec.metavar else {"action": "append_const", "const": "true"}),
        )
    group = command.add_argument_group(
        "prompts for label 1 (repeatable; FRAME is the first frame by default)",
        argument_default=argparse.SUPPRESS,
    )
    for field, (flag, coordinates, description) in PROMPT_FLAGS.items():
        group.add_argument(
            flag, dest=field, action="append", metavar=f"{coordinates}[@FRAME]", help=description
        )


def collect_option_values(flags: Mapping[str, list[str]]) -> dict[str, Any]:
    """The request's option values, from the flags of `add_option_flags`. Reads prompt files."""
    values: dict[str, Any] = {
        # As is conventional, the last use of a single-valued flag takes effect.
        name: texts if OPTION_SPECS[name].is_repeatable and len(texts) > 1 else texts[-1]
        for name, texts in flags.items()
        if name in OPTION_SPECS
    }
    prompts = [
        prompt for path in flags.get("prompts", []) if path.strip() for prompt in load_prompts(path)
    ]
    prompts += [
        _parse_prompt_flag(field, text) for field in PROMPT_FLAGS for text in flags.get(field, [])
    ]
    if prompts or values.get("prompts", "").strip():
        values["prompts"] = prompts
    return values


def _describe_option(name: str, schema: Mapping[str, Any]) -> str:
    sentences = [schema["description"]]
    if choices := schema.get("items", schema).get("enum"):
        sentences.append(f"Values: {', '.join(choices)}.")
    if name != "formats" and schema.get("default"):
        sentences.append(f"Default: {schema['default']}.")
    if OPTION_SPECS[name].is_repeatable:
        sentences.append("Repeatable.")
    if OPTION_SPECS[name].needs_server:
        sentences.append("Needs --server.")
    return " ".join(sentences)


def _parse_prompt_flag(field: str, text: str) -> dict[str, Any]:
    flag, coordinate_names, _ = PROMPT_FLAGS[field]
    coordinate_text, separator, frame_text = text.partition("@")
    try:
        coordinates = [float(each) for each in coordinate_text.split(",")]
        frame_index = int(frame_text) if separator else None
    except ValueError:
        coordinates = []
    if len(coordinates) != len(coordinate_names.split(",")):
        raise PrimacutError(
            "invalid_option", f"{flag}: {text!r} is not {coordinate_names}[@FRAME] in numbers"
        )
    return {"frame_index": frame_index, field: coordinates if field == "box" else [coordinates]}
