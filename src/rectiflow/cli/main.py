"""The entry point. It imports nothing heavy, so that help appears at once."""

import sys
from importlib import import_module

from rectiflow.cli.exits import group_exit, plain_exit
from rectiflow.cli.help import COMMANDS, command_help, overview
from rectiflow.errors import Refused
from rectiflow.runs.catalogue import suggestion


@group_exit()
@plain_exit()
def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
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
