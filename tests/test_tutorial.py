"""The tutorial's commands, read from the page itself."""

import re
import shlex
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial_leads_from_clips_to_a_table_and_a_report(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = PAGE.read_text("utf-8").replace("\\\n", "")
    printed = []
    for line in re.findall(r"^\$ (.*)", text, re.MULTILINE):
        command, _, file = line.partition(" > ")
        program, *arguments = shlex.split(command)
        result = cli(*arguments)
        assert (program, result.status) == ("simtl", 0), result.err
        printed.append(result.out)
        if file:
            Path(file).write_text(result.out)

    *_, caption, table, _ = printed
    assert caption.startswith("test-000000.wav\t")
    *models, constant = (float(row.split()[-1].rstrip("*")) for row in table.splitlines()[1:4])
    assert min(models) > 2 * constant  # as the page says, both are far above it
    assert re.search(r"\\toprule.*BART &.*SimTLNet &", Path("table.tex").read_text(), re.DOTALL)
    assert Path("errors.html").read_text("utf-8").count('"./clips/test/') == 40
