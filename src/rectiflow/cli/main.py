"""The entry point. It imports nothing heavy, so that help appears at once."""

import os
import sys
from importlib import import_module

from rectiflow.cli.help import COMMANDS, command_help, overview
from rectiflow.errors import Failed, Refused
from rectiflow.runs.catalogue import suggestion


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    try:
        if command in ("-h", "--help", "help"):
            print(overview())
        elif command == "--version":
            print(import_module("importlib.metadata").version("rectiflow"))
        elif command not in COMMANDS:
            raise Refused(f"There is no command {command}.{suggestion(command, COMMANDS)}")
        elif {"-h", "--help"} & {*arguments}:
            print(command_help(command))
        else:
            import_module(f"rectiflow.cli.{command}").main(arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except (Refused, Failed, OSError) as error:
        if os.environ.get("RECTIFLOW_DEBUG"):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Refused) else 1)
