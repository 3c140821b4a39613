"""The entry point. It imports nothing heavy, so that help appears at once."""

import os
import sys
from importlib import import_module

from rectiflow.cli import commands
from rectiflow.cli.exits import group_exit, plain_exit
from rectiflow.cli.help import COMMANDS, command_help, overview
from rectiflow.config.catalogue import suggestion
from rectiflow.errors import Refused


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
        os.environ["RECTIFLOW_OWN_PROCESS"] = "1"
        getattr(commands, command)(arguments)
