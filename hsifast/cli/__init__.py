"""The `hsifast` command. A subcommand's module, and torch with it, loads only when it runs."""

import sys
from collections.abc import Sequence
from importlib import import_module

from hsifast.cli.options import parser


def main(argv: Sequence[str] | None = None) -> int:
    options = parser().parse_args(argv)
    try:
        import_module(f"hsifast.cli.{options.command}").run(options)
    except (ValueError, OSError, MemoryError) as error:
        print(f"hsifast: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except RuntimeError as error:
        if not any(words in str(error) for words in ("can't allocate memory", "out of memory")):
            raise
        print(f"hsifast: out of memory on {getattr(options, 'input', 'this job')}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
