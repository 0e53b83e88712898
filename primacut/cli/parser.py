"""The commands and their flags."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from primacut_core.schemas.formats import METHODS

SEGMENT_EXAMPLES = """examples:
  primacut segment clip.mp4 -o out                        masks in out/clip/masks/
  primacut segment clip.mov -o out --format prores        and a cut-out for an editor
  primacut segment clip.mp4 -o out --point 410,260@24     the object at that pixel in frame 24
  primacut segment clips/*.mp4 -o out --format cvat --resume
  primacut segment talk.mp4 -o out --start 1:30 --end 2:00 --quality fast
  primacut segment clip.mp4 -o out --server http://127.0.0.1:8000

With --server, the API key is read from PRIMACUT_API_KEY."""
CLUSTER_VARIABLES = "PRIMACUT_REDIS_URL=redis://queue PRIMACUT_STORAGE_URL=s3://bucket"


def parse_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    """The flags by name, with `command` and the `extra` that it needs installed."""
    parser = argparse.ArgumentParser(
        "primacut",
        description="Cuts the primary object, or one that you point at, out of any video.",
        epilog="Try `primacut segment clip.mp4 -o out`. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"primacut {version('primacut')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, extra: str, summary: str, examples: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=examples if "\n" in examples else f"example: {examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(extra=extra)
        return command

    segment = add_command("segment", "segment", "make a mask for every frame", SEGMENT_EXAMPLES)
    if "segment" in arguments:  # Its flags derive from the options, which import pydantic.
        _add_segment_flags(segment)

    serve = add_command(
        "serve", "all", "run the whole service on this machine", "primacut serve --data jobs"
    )
    _add_address_flags(serve)
    _add_data_flag(serve, "where jobs are stored (default: the user's data directory)")

    evaluate = add_command(
        "evaluate",
        "segment",
        "score masks against the ground truth",
        "primacut evaluate --truth annotations/clip --masks out/clip",
    )
    for flag, content in (("--truth", "ground-truth masks"), ("--masks", "results")):
        description = f"one clip's directory of {content}, or a directory of such directories"
        evaluate.add_argument(flag, type=Path, required=True, metavar="DIR", help=description)
    evaluate.add_argument("--json", action="store_true", dest="as_json", help="print JSON")

    _add_address_flags(
        add_command("api", "api", "run the HTTP API alone", f"{CLUSTER_VARIABLES} primacut api")
    )
    add_command("worker", "worker", "run one worker alone", f"{CLUSTER_VARIABLES} primacut worker")

    restore = add_command(
        "restore",
        "api",
        "restore finished jobs from the storage after Redis has lost them",
        f"examples:\n  primacut restore --data jobs\n  {CLUSTER_VARIABLES} primacut restore",
    )
    _add_data_flag(restore, "the --data directory of `primacut serve`, running or not")

    prepare = add_command(
        "prepare", "segment", "download and build the models, for offline use", "primacut prepare"
    )
    prepare.add_argument(
        "methods",
        nargs="*",
        choices=METHODS,
        metavar="METHOD",
        help=f"{', '.join(METHODS)} (default: PRIMACUT_METHODS, or all)",
    )

    if arguments and arguments[0] == "segment":  # Videos may come before and after flags.
        return {"command": "segment", **vars(segment.parse_intermixed_args(arguments[1:]))}
    return vars(parser.parse_args(arguments))


def _add_segment_flags(command: argparse.ArgumentParser) -> None:
    from primacut.cli.option_flags import add_option_flags

    command.usage = "%(prog)s VIDEO... -o DIR [options]"
    add_flag = command.add_argument
    add_flag("videos", nargs="*", metavar="VIDEO", help="a file, an image directory or a URL")
    add_flag(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="gets a subdirectory for each video",
    )
    add_flag("--overwrite", action="store_true", help="replace earlier results")
    add_flag("--resume", action="store_true", help="skip videos whose results are complete")
    add_flag("--server", metavar="URL", help="run the jobs on this server")
    add_option_flags(command)


def _add_address_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--host", default="127.0.0.1", help="address to listen on (127.0.0.1)")
    command.add_argument("--port", type=_parse_port, default=8000, help="port to listen on (8000)")


def _add_data_flag(command: argparse.ArgumentParser, description: str) -> None:
    command.add_argument("--data", type=Path, dest="data_path", metavar="DIR", help=description)


def _parse_port(text: str) -> int:
    if not text.strip().isdecimal() or not 0 < int(text) < 2**16:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)
