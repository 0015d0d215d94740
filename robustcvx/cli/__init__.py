"""The command line. Nothing heavy is imported before the arguments are read, so --help answers at once."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import sys
from collections.abc import Sequence

from robustcvx.cli.arguments import parser
from robustcvx.cli.wording import for_command_line
from robustcvx.errors import RobustCvxError, require


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(arguments)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    except BrokenPipeError:
        _drop_unwritten_output()
        return 141
    except RobustCvxError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("Out of memory. Use fewer rows or a smaller model.")
    except OSError as error:
        _drop_unwritten_output()
        return _fail(f"Cannot write {error.filename or 'the output'}: {error.strerror or error}.")
    except SystemExit as stop:  # from argparse
        return int(stop.code or 0)
    except BaseException as error:  # a panic in polars is no Exception
        return _fail(f"This is a fault in robustcvx: {type(error).__name__}: {error}", 70)


def _run(arguments: Sequence[str] | None) -> int:
    options = parser().parse_args(arguments)
    for module in options.needs:
        require(module, "cli")
    return int(importlib.import_module(f"robustcvx.cli.{options.command}").run(options))


def _fail(message: str, status: int = 1) -> int:
    print(f"robustcvx: {for_command_line(message)}", file=sys.stderr)
    return status


def _drop_unwritten_output() -> None:
    """Python flushes standard output once more as it exits, and would report the same failure again."""
    with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
