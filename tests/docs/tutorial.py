"""Follows docs/tutorial.md, step by step.

`python tests/docs/tutorial.py titanic.csv` renews the page's output and pictures from the real
table, which the page says how to download.
"""

import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"
# A step is a `console` block with one command and its output, or a `python` block and perhaps a
# `text` block with what it prints.
STEP = re.compile(
    r"^```console\n\$ (?P<command>(?:.*\\\n)*.*)\n(?P<output>(?:(?!```).*\n)*)```\n"
    r"|^```python\n(?P<code>(?:(?!```).*\n)*)```\n(?:\n```text\n(?P<printed>(?:(?!```).*\n)*)```\n)?",
    re.MULTILINE,
)


def shown_by(step):
    return step["output"] or step["printed"] or ""


def run_command(command):
    """Return what a terminal shows, without progress bars and the notice of the first run."""
    program, *arguments = shlex.split(command.replace("\\\n", ""))
    assert program == "ensemble"
    result = subprocess.run(
        [sys.executable, "-u", "-m", "ensemble_core", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stdout
    lines = [line.rstrip() for line in result.stdout.rstrip().splitlines()]
    return "".join(f"{line}\n" for line in lines if not re.match(r"Compiling |.* 100% ", line))


def follow(text):
    """Run each step in the current folder, which holds titanic.csv. Yield it and its output."""
    namespace = {"__name__": "__main__"}
    for step in STEP.finditer(text):
        if step["command"]:
            yield step, run_command(step["command"])
        else:
            with redirect_stdout(io.StringIO()) as printed:
                exec(step["code"], namespace)
            yield step, printed.getvalue()


def renew(table):
    text = PAGE.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copyfile(table, "titanic.csv")
        for step, output in reversed(list(follow(text))):
            start, end = step.span("output" if step["command"] else "printed")
            if start >= 0:
                text = text[:start] + output + text[end:]
        for picture in Path().glob("*.png"):
            shutil.copyfile(picture, PAGE.parent / "images" / picture.name)
    PAGE.write_text(text, "utf-8")


if __name__ == "__main__":
    renew(Path(sys.argv[1]).resolve())
