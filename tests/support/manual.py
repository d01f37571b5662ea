"""Reads the manual's pages, and follows them as a reader would.

A `console` block holds commands after `$ `, each with its output. A block with `title="PATH"` is a file to
write, or a change to that file if it is a `diff`. What only prepares an example stands in an HTML comment.
"""

import re
import shlex
import socket
import subprocess

from support.repo import PATIENCE, PROJECT_ROOT

DOCS = PROJECT_ROOT / "docs"
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
EXCHANGE = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
#: These are ages, and words that hold a hash, a number, a path or a host.
VARYING = re.compile(r"just now,|\S+ ago,|\S*(?:[a-f]{8}|[\d/@])\S*")
#: This line stands for a command's whole output or, among other lines, for Pulumi's own display.
LEFT_OUT = "…\n"
PULUMIS_DISPLAY = re.compile(r"^(?:Updating|Destroying) \(.*?^Duration: \S+\n+", re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    return [text for language, _title, text in BLOCK.findall(page.read_text()) if language in languages]


def find_error(output):
    return next((line for line in output.splitlines() if line.startswith("error:")), None)


def gist(output):
    """Gives the error and the last line, without what differs between two runs."""
    lines = [find_error(output) or "", *output.strip().splitlines()[-1:]]
    return [VARYING.sub("*", line).split() for line in lines]


class Reader:
    """Types into one shell, whose folder and variables last from command to command."""

    def __init__(self, home, environ, *, renews=False):
        self.home, self.environ = home, environ | {"HOME": str(home)}
        #: It writes each command's output into the page, in place of comparing the two.
        self.renews = renews
        self._memory = home.parent / "shell"

    def follow(self, page):
        followed = BLOCK.sub(self._follow_block, page.read_text())
        if self.renews:
            page.write_text(followed)

    def type(self, command):
        memory = shlex.quote(str(self._memory))
        script = f"""
            [ ! -f {memory} ] || . {memory}
            {command}
            code=$?
            {{ export -p; printf 'cd %q\\n' "$PWD"; }} >{memory}
            exit $code
        """
        return subprocess.run(
            ["bash", "-c", script],
            cwd=self.home,
            env=self.environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )

    def _follow_block(self, block):
        language, title, text = block.groups()
        if language == "console":
            return f"```console\n{EXCHANGE.sub(self._run, text)}```"
        if title:
            file = self.home / self.type("pwd").stdout.strip() / title
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(patched(file.read_text(), text) if language == "diff" else text)
        return block[0]

    def _run(self, exchange):
        command, shown = exchange.groups()
        done = self.type(command)
        output = done.stdout.replace(str(self.home), "~").replace(f"you@{socket.gethostname()}", "you@pc")
        assert (done.returncode != 0) == bool(find_error(shown)), f"{command}: {done.returncode}\n{output}"
        if shown == LEFT_OUT:
            return exchange[0]
        assert self.renews or gist(output) == gist(shown), f"{command}\n{output}"
        if LEFT_OUT in shown.splitlines(keepends=True):
            output = PULUMIS_DISPLAY.sub(LEFT_OUT, output)
        return f"$ {command}\n" + "".join(f"{line.rstrip()}\n" for line in output.splitlines())


def patched(text, diff):
    lines = diff.splitlines()
    before, after = ("".join(f"{line[1:]}\n" for line in lines if line[:1] != other) for other in "+-")
    assert text.count(before) == 1, f"{before}is not once in:\n{text}"
    return text.replace(before, after)
