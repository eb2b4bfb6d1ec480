import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from simtl.cli.app import app


def single_options(command, words=()):
    for option in command.params:
        if option.param_type_name == "option" and not (option.multiple or option.is_flag):
            yield words, option.opts
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from single_options(subcommand, (*words, name))


def test_the_version_is_printed(cli):
    result = cli("--version")
    assert (result.status, result.out) == (0, f"simtl {version('simtl')}\n")


def test_no_option_of_any_command_keeps_only_its_last_value(cli):
    options = list(single_options(typer.main.get_command(app)))
    assert (("data", "clotho"), ["--output", "-o"]) in options
    for words, spellings in options:
        result = cli(*words, f"{spellings[0]}=1", "argument", spellings[-1], "2")
        assert result.status == 1
        assert result.err.startswith(f"error: {'/'.join(spellings)} is given 2 times")


def test_an_options_name_may_be_a_value_or_an_argument(cli):
    for arguments in ["--split", "--split", "a", "b"], ["--split", "a", "--", "--split", "b"]:
        assert "times" not in cli("evaluate", *arguments).err


def test_an_error_of_the_file_system_names_its_path(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("simtl.manifest.join", lambda *_, **__: (tmp_path / "a" / "b").mkdir())
    assert cli("evaluate", "p", "r").err == f"error: {tmp_path}/a/b: No such file or directory\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_results_that_cannot_be_written_are_an_error_of_standard_output():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(
            [sys.executable, "-m", "simtl", "--version"],
            stdout=full,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
        )
    assert result.returncode == 1
    assert result.stderr == b"error: standard output: No space left on device\n"
