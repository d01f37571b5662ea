"""Counts the interrupts that Pulumi gets, which it does not report without a terminal."""

import shutil
import sys

RELAY = """#!{python}
import os, signal, subprocess, sys

if sys.argv[1] != "up":
    os.execv({pulumi!r}, sys.argv)
child = subprocess.Popen([{pulumi!r}, *sys.argv[1:]], start_new_session=True, close_fds=False)

def relay(signum, _frame):
    with open({log!r}, "a") as log:
        print(signal.Signals(signum).name, file=log)
    child.send_signal(signum)

for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(signum, relay)
sys.exit(child.wait())
"""


def record_signals(repo):
    """Puts a relay in front of the real Pulumi. Returns a function that lists the signals so far."""
    log = repo.write("signals.log", "")
    real = shutil.which("pulumi", path=repo.environ["PATH"])
    repo.write("bin/pulumi", RELAY.format(python=sys.executable, pulumi=real, log=str(log))).chmod(0o755)
    repo.environ["PATH"] = f"{repo.root / 'bin'}:{repo.environ['PATH']}"
    return lambda: log.read_text().split()
