"""Writes the command reference from the commands' own help: python docs/commands.py > docs/commands.md"""

import sys

import click

from crf_al.cli import crfal

INTRODUCTION = """# Commands

Results go to standard output, and progress and remarks to standard error. A failure has exit status 1, and a
mistake in the options 2. This page is the `--help` of each command, written by `docs/commands.py`.
"""


def sections(command, name, parent=None):
    context = click.Context(command, parent, name, terminal_width=100, help_option_names=["-h", "--help"])
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for own in command.list_commands(context):
            yield from sections(command.get_command(context, own), own, context)


if __name__ == "__main__":
    sys.stdout.write("\n".join([INTRODUCTION, *sections(crfal, "crfal")]))
