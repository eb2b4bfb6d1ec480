"""Write docs/settings.md from the settings' own declarations. A test checks that it is current."""

import json
from itertools import groupby
from pathlib import Path

from simtl.training import Settings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
INTRODUCTION = """\
# Settings

Give any of these to [`simtl train`](training.md) as `name=value`, or put them in a YAML file. The
`decoding` settings also go to `simtl caption`, `simtl test` and `simtl.load`. The defaults are the
paper's. An experiment changes some of them, and `simtl train experiment=small --show` prints the
result. This page is made by `python scripts/settings_reference.py`.
"""


def allowed(declared):
    (least, most), choices = declared.metadata["limits"], declared.metadata["choices"]
    if least is None:
        return ", ".join(f"`{choice}`" for choice in choices if choice)
    return f"{least:g} or more" if most == float("inf") else f"{least:g} to {most:,}"


def reference():
    lines = [INTRODUCTION]
    for section, rows in groupby(Settings().walk(), lambda row: row[0].rpartition(".")[0]):
        lines += [f"## {section or 'The run'}\n", "| setting | default | meaning | allowed |"]
        lines.append("|---|---|---|---|")
        for name, value, declared in rows:
            default, meaning = json.dumps(value).replace('"', ""), declared.metadata["description"]
            lines.append(f"| `{name}` | `{default}` | {meaning} | {allowed(declared)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
