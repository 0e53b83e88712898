"""The command line. A command's module is imported only when it runs, to keep --help fast."""

import sys
from collections.abc import Sequence
from importlib import import_module

from primacut.cli.parser import parse_arguments
from primacut.extras import require_extra
from primacut_core.errors import PrimacutError

EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED = 1, 2, 130
USAGE_ERROR_CODES = ("invalid_option", "invalid_setting", "wrong_usage")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    flags = parse_arguments(sys.argv[1:] if arguments is None else arguments)
    command, extra = flags.pop("command"), flags.pop("extra")
    try:
        with require_extra(extra):
            return import_module(f"primacut.cli.commands.{command}").run_command(**flags) or 0
    except (PrimacutError, OSError) as error:
        print(f"primacut: {error}", file=sys.stderr)
        return EXIT_USAGE if getattr(error, "code", None) in USAGE_ERROR_CODES else EXIT_FAILURE
    except KeyboardInterrupt:
        print("primacut: interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED
