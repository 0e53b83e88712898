"""`primacut segment`."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from primacut.cli.batch import Batch
from primacut.cli.inputs import Video
from primacut.cli.option_flags import collect_option_values, format_flag
from primacut.cli.remote_runner import RemoteRunner
from primacut.cli.runner import Runner
from primacut.client import Client
from primacut.interrupts import interrupt_on_signals, record_interrupts
from primacut_core.errors import PrimacutError
from primacut_core.names import make_printable
from primacut_core.schemas.options import (
    OPTION_SPECS,
    inherit_options,
    parse_option_values,
    parse_options,
)


def run_command(
    *,
    videos: list[str],
    output: Path,
    server: str | None,
    overwrite: bool,
    resume: bool,
    **option_flags: list[str],
) -> int:
    urls = option_flags.pop("source_url", [])
    for url in urls:
        parse_option_values({"source_url": url})
    inputs = [Video.from_argument(argument) for argument in [*videos, *urls]]
    values = collect_option_values(option_flags)
    _check_usage(inputs, values, has_server=bool(server), resume=resume)
    background_path = Path(text) if (text := values.get("background_file")) else None
    request = dict(values)
    if background_path:
        if not background_path.is_file():
            raise PrimacutError("wrong_usage", f"--background-file: {text} is not a file")
        request["background_file"] = make_printable(background_path.name)

    with ExitStack() as stack:
        client = stack.enter_context(Client(server)) if server else None
        if client and values.get("parent_job_id"):
            parent = client.get(values["parent_job_id"])
            # The server applies the same rule; this validates, and gives the formats.
            options = inherit_options(parent.options, request, first_frame=None)
            inputs = [Video(parent.video.name.replace("/", "_") if parent.video else parent.id)]
        else:
            options = parse_options(request)
        runner: Runner
        if client:
            runner = RemoteRunner(client, values)
        else:
            from primacut.cli.local_runner import LocalRunner

            runner = LocalRunner(options, background_path)
        stack.enter_context(record_interrupts())
        stack.enter_context(interrupt_on_signals())
        batch = Batch(inputs, output, options, background_path, runner, overwrite, resume)
        return 0 if batch.run_videos() else 1


def _check_usage(
    videos: list[Video], values: Mapping[str, Any], *, has_server: bool, resume: bool
) -> None:
    for name, value in values.items():
        if value and OPTION_SPECS[name].needs_server and not has_server:
            raise PrimacutError("wrong_usage", f"{format_flag(name)} needs --server")
    if values.get("parent_job_id"):
        if videos or resume:
            raise PrimacutError("wrong_usage", "--parent-job-id takes no VIDEO and no --resume")
    elif not videos:
        raise PrimacutError("wrong_usage", "expected at least one VIDEO")
    if has_server and any(video.path and video.path.is_dir() for video in videos):
        raise PrimacutError("wrong_usage", "--server takes video files and URLs, not directories")
