"""What needs the person: a plugin that asks them to log in, and a keyring that asks for their consent."""

import json
import sys
from types import SimpleNamespace

import pytest
from support import access, keyrings
from support.terminal import Terminal

from tasklib.access import kubeconfig

WHOAMI = """
import os, sys
from tasklib.access import authentication, contexts, documents, plugins
plugins.TIME_LIMIT = 0  # Nobody could answer within this.
print("I am", authentication.whoami(contexts.select(documents.read(sys.argv[1:]), os.environ).client()))
"""
BENEATH_A_TABLE = """
import os, time
from tasklib.events import Progress
from tasklib.report.live import LiveView
LiveView(os.environ, stdout_is_reserved=False).emit(Progress("the table", 1, 2))
"""
ASKS = "print('Enter the code: ', end='', file=sys.stderr, flush=True); code = input()\n"


@pytest.fixture
def on_terminal(tmp_path, environ):
    def start(program, *arguments, **variables):
        machine = SimpleNamespace(root=tmp_path, environment=lambda more: environ | more)
        return Terminal(machine, *arguments, env=variables, program=program)

    return start


@pytest.fixture
def source(tmp_path, server, deployer_token):
    def write(body, mode="IfAvailable"):
        user = access.plugin(
            tmp_path / "login", f"{body}\nanswer(token={deployer_token!r})", interactiveMode=mode
        )
        return access.write_kubeconfig(tmp_path / "config", server, user)

    return write


@pytest.mark.parametrize("mode", ["Never", "IfAvailable", "Always"])
def test_a_plugin_gets_the_streams_that_kubectl_gives_it(on_terminal, source, tmp_path, mode):
    told = "[json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec'], *map(os.isatty, range(3))]"
    path = source(f"print(json.dumps({told}), file=open({str(tmp_path / 'calls')!r}, 'a'))", mode)
    assert on_terminal(sys.executable, "-c", WHOAMI, path).finish() == 0
    assert on_terminal(access.kubectl_program(), "auth", "whoami", KUBECONFIG=str(path)).finish() == 0
    ours, *kubectls = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    assert ours == kubectls[-1] == [{"interactive": mode != "Never"}, mode != "Never", False, True]


def test_a_plugin_asks_while_our_table_makes_way(on_terminal, source):
    path = source(ASKS + "time.sleep(0.4); print('Thanks for', code, file=sys.stderr)")
    terminal = on_terminal(sys.executable, "-c", BENEATH_A_TABLE + WHOAMI + "time.sleep(0.4)", path)
    terminal.wait_for("Enter the code: ")
    terminal.type("1234\n")
    assert terminal.finish() == 0
    assert b"Enter the code: 1234\r\nThanks for 1234\r\n" in terminal.raw
    assert ":deployer" in terminal.text


def test_kubectl_reaches_the_plugin_through_the_generated_kubeconfig(on_terminal, source, environ, tmp_path):
    generated = tmp_path / "generated" / "dev.yaml"
    kubeconfig.write(generated, access.identity(source(ASKS), environ, "default", None))
    terminal = on_terminal(access.kubectl_program(), "auth", "whoami", KUBECONFIG=str(generated))
    terminal.wait_for("Enter the code: ")
    terminal.type("1234\n" * 2)  # Some builds of kubectl log in twice.
    assert terminal.finish() == 0
    assert ":deployer" in terminal.text


def test_ctrl_c_ends_a_login(on_terminal, source):
    terminal = on_terminal(sys.executable, "-c", WHOAMI, source(ASKS))
    terminal.wait_for("Enter the code: ")
    terminal.type("\x03")
    assert terminal.finish() != 0
    assert "I am" not in terminal.text


def test_a_keyring_that_asks_is_waited_for(on_terminal, tmp_path):
    program = (
        "import os; from tasklib import secrets; secrets.TIME_LIMIT = secrets.ANNOUNCE_AFTER = 0.1;"
        "print('got', secrets.load('key', os.environ))"
    )
    variables = keyrings.backend("Asking", tmp_path)
    terminal = on_terminal(sys.executable, "-c", program, TASKLIB_KEYRING="", **variables)
    terminal.wait_for("Waiting for the keyring")
    (tmp_path / "allowed").touch()
    assert terminal.finish() == 0
    assert "got the secret" in terminal.text
