"""A real Secret Service on a private bus, and backends with the faults that it cannot produce on demand."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

import pytest
from keyring.backend import KeyringBackend

BUS = """<busconfig><type>session</type><listen>unix:tmpdir=/tmp</listen>
<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy>
</busconfig>"""


class Limited(KeyringBackend):
    """Cuts a value short, silently."""

    priority = 1

    def get_password(self, service, username):
        path = Path.home() / quote(username, safe="")
        return path.read_text() if path.exists() else None

    def set_password(self, service, username, password):
        (Path.home() / quote(username, safe="")).write_text(password[:20])

    def delete_password(self, service, username):
        (Path.home() / quote(username, safe="")).unlink()


class Talkative(Limited):
    def set_password(self, service, username, password):
        print("about to fail")
        raise OSError(f"cannot store {password}")


class Refusing(Limited):
    """Raises on a long value, as the Credential Manager of Windows does."""

    def set_password(self, service, username, password):
        if len(password) > 20:
            raise OSError(1783, "The stub received bad data")
        super().set_password(service, username, password)


class Stuck(Limited):
    def get_password(self, service, username):
        time.sleep(600)


class Asking(Limited):
    """Waits for consent, as the keychain of macOS does."""

    def get_password(self, service, username):
        while not (Path.home() / "allowed").exists():
            time.sleep(0.05)
        return "the secret"


def backend(name, home):
    module = name if "." in name else f"{__name__}.{name}"
    return {"HOME": str(home), "PYTHON_KEYRING_BACKEND": module, "PYTHONPATH": str(Path(__file__).parents[1])}


def dbus_send(environ, destination, *message):
    command = ["dbus-send", "--session", "--print-reply", f"--dest={destination}", *message]
    return subprocess.run(command, env=environ, capture_output=True, text=True).stdout


def lock(environ):
    collection = "array:objpath:/org/freedesktop/secrets/collection/login"
    method = "org.freedesktop.Secret.Service.Lock"
    assert "login" in dbus_send(
        environ, "org.freedesktop.secrets", "/org/freedesktop/secrets", method, collection
    )


@contextlib.contextmanager
def gnome_keyring(home):
    """The environment of an unlocked keyring that lives in `home`."""
    from support.clusters import eventually

    if not all(map(shutil.which, ("dbus-daemon", "dbus-send", "gnome-keyring-daemon"))):
        pytest.skip("needs dbus and gnome-keyring")
    home.mkdir(exist_ok=True)
    (home / "bus.conf").write_text(BUS)
    environ = {"PATH": os.environ["PATH"], "HOME": str(home), "XDG_RUNTIME_DIR": str(home)}
    with contextlib.ExitStack() as stack:

        def start(*command, **pipes):
            child = subprocess.Popen(command, env=environ, text=True, stderr=subprocess.DEVNULL, **pipes)
            stack.enter_context(child)
            stack.callback(child.terminate)
            return child

        bus = start(
            "dbus-daemon", f"--config-file={home}/bus.conf", "--print-address", stdout=subprocess.PIPE
        )
        environ["DBUS_SESSION_BUS_ADDRESS"] = bus.stdout.readline().strip()
        options = "--foreground", "--unlock", "--components=secrets"
        daemon = start("gnome-keyring-daemon", *options, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        daemon.stdin.write("password")
        daemon.stdin.close()
        question = "/org/freedesktop/secrets", "org.freedesktop.Secret.Service.ReadAlias", "string:default"
        eventually(lambda: "login" in dbus_send(environ, "org.freedesktop.secrets", *question))
        yield environ
