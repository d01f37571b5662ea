"""A user's repository on a machine of its own (home, backend, TMPDIR), driven through the real `inv`."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from unittest import mock

import yaml
from invoke import Program
from support.clusters import unique

from tasklib import ns

PROJECT_ROOT = Path(__file__).parents[2]
PROGRAM = Path(__file__).with_name("declared_program.py")
PASSPHRASE = "correct horse battery"
#: All else in the environment stays out: it could point a test at a real cluster, backend or keyring.
INHERITED = (
    *("PATH", "LANG", "TASKLIB_TOOLS_DIR", "TASKLIB_SANDBOX_DIR"),
    *("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "PULUMI_SKIP_UPDATE_CHECK"),
)
PATIENCE = 300


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)


class Repo:
    """Starts with the project `app`, whose stage `dev` runs as a ServiceAccount in `self.namespace`.

    To the product the cluster is an ordinary context. Change `self.config`, then call `save`.
    """

    #: Benchmarks turn this off, so that Pulumi takes as long as it does for users.
    takes_shortcuts = True

    def __init__(self, folder, box, cluster):
        self.cluster = cluster
        self.namespace = unique("test")
        self.root, self.home, self.tmp = folder / "repo", folder / "home", folder / "tmp"
        self.backend, self.org = folder / "state", "organization"
        for each in (self.root, self.home / ".kube", self.tmp, self.home / ".pulumi"):
            each.mkdir(parents=True)
        shutil.copy(cluster.kubeconfig, self.home / ".kube" / "config")
        (self.home / ".pulumi" / "plugins").symlink_to(box.pulumi_home / "plugins")
        self.environ = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "TASKLIB_KEYRING": "off",
            "PULUMI_HOME": str(self.home / ".pulumi"),
            "PULUMI_BACKEND_URL": self.backend.as_uri(),
            "PULUMI_CONFIG_PASSPHRASE": PASSPHRASE,
        }
        if self.takes_shortcuts:
            self.environ["GOGC"] = "400"  # Pulumi and its plugins end too soon for collecting garbage to pay.
        if box.pulumi_bin:
            self.environ["PATH"] += f"{os.pathsep}{box.pulumi_bin}"
        self.write("tasks.py", "from tasklib import ns\n")
        self.config = {
            "version": 1,
            "clusters": {"main": {"context": cluster.context}},
            "defaults": {"settle": 0},
            "stages": {"dev": {"cluster": "main", "bootstrap": "auto"}},
            "projects": {},
        }
        self.add_project("app", namespace=self.namespace, service_account="deployer")

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        for each in self.cluster.list("namespace"):
            if each["metadata"]["name"].startswith(self.namespace):
                self.cluster.delete("namespace", each["metadata"]["name"])

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def save(self):
        self.write("stacks.yaml", yaml.safe_dump(self.config))

    def add_project(self, name, **settings):
        """Name further namespaces `f"{repo.namespace}-…"`, so that they are cleaned up too."""
        self.write(f"pulumi/{name}/Pulumi.yaml", f"name: {name}\nruntime: python\n")
        self.write(f"pulumi/{name}/__main__.py", PROGRAM.read_text())
        # Pulumi runs `python -m pip list` here to find plugins, which is slow, and the program names its own.
        if self.takes_shortcuts:
            self.write(f"pulumi/{name}/pip.py", "print([])\n")
        self.declare(project=name)
        self.config["projects"][name] = settings
        self.save()

    def configure(self, project="app", **settings):
        self.config["projects"][project].update(settings)
        self.save()

    def declare(self, *resources, project="app"):
        """Makes the project's program create these; see `support.resources`."""
        self.write(f"pulumi/{project}/resources.json", json.dumps(resources))

    def name(self, project="app", stage="dev"):
        return f"{self.org}/{project}/{stage}"

    def directory(self, project="app"):
        return self.root / "pulumi" / project

    def stack_file(self, project="app", stage="dev"):
        return self.directory(project) / f"Pulumi.{stage}.yaml"

    def kubeconfig(self, project="app", stage="dev"):
        return self.directory(project) / ".kube" / f"{stage}.yaml"

    def environment(self, changes=None):
        """A value of None unsets the variable."""
        return {
            key: str(value) for key, value in (self.environ | (changes or {})).items() if value is not None
        }

    def run(self, *argv, expect=0, env=None, stdin="", cwd=None):
        """Fails the test unless the exit code is `expect`; None takes any."""
        done = subprocess.run(
            list(map(str, argv)),
            cwd=cwd or self.root,
            env=self.environment(env),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            start_new_session=True,
        )
        ran = Ran(done.returncode, done.stdout, done.stderr)
        assert expect in (None, ran.code), f"{argv} exited {ran.code}, not {expect}:\n{ran.text}"
        return ran

    def inv(self, *arguments, **options):
        """The first argument is split at spaces: `repo.inv("pulumi.up app dev", "--config", "a=b c")`."""
        return self.run(*inv_command(*arguments), **options)

    def call(self, *arguments, expect=0, env=None):
        """Works like `inv`, but in this process, so that a table of cases need not start Python for each."""
        argv = inv_command(*arguments)
        with (
            mock.patch.dict(os.environ, self.environment(env), clear=True),
            chdir(self.root),
            Path(os.devnull).open() as nothing,
            TemporaryFile("w+") as out,
            TemporaryFile("w+") as err,
            mock.patch.multiple(sys, argv=argv, stdin=nothing, stdout=out, stderr=err),
        ):
            try:
                code = Program(namespace=ns, binary="inv").run(argv) or 0
            except SystemExit as ended:
                code = ended.code
            out.seek(0), err.seek(0)
            ran = Ran(code, out.read(), err.read())
        assert expect in (None, ran.code), f"{argv} exited {ran.code}, not {expect}:\n{ran.text}"
        return ran

    def follow(self, ran, **options):
        """Runs the commands of a failure's JSON, as a script would, and checks that the hint prints them."""
        error = ran.json["error"]
        assert error["commands"] and not {"--allow", "--confirm"} & {
            word for each in error["commands"] for word in each
        }
        assert error["hint"].endswith(" && ".join(map(shlex.join, error["commands"])))
        return [self.run(*command, **options) for command in error["commands"]][-1]

    def start(self, *arguments, env=None, **options):
        """As `inv`, in the background, with both outputs in `.stdout`."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            inv_command(*arguments),
            cwd=self.root,
            env=self.environment(env),
            text=True,
            **(streams | {"start_new_session": True} | options),
        )

    def pulumi(self, *arguments, project="app", stage="dev", **options):
        """Plain Pulumi, as a colleague without invoke-pulumi would run it."""
        self.backend.mkdir(exist_ok=True)
        first, *rest = arguments
        argv = ["pulumi", *first.split(), "--stack", self.name(project, stage), "--non-interactive", *rest]
        return self.run(*argv, cwd=self.directory(project), **options)

    def start_pulumi(self, line):
        """As `pulumi`, in the background."""
        argv = ["pulumi", *line.split(), "--stack", self.name(), "--non-interactive"]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(argv, cwd=self.directory(), env=self.environment(), text=True, **streams)

    def state(self, project="app", stage="dev"):
        """The deployment, straight from the backend's file."""
        file = self.backend / ".pulumi" / "stacks" / project / f"{stage}.json"
        checkpoint = json.loads(file.read_text())["checkpoint"]
        return checkpoint.get("latest") or checkpoint.get("Latest") or {}  # as `stack import` spells it

    def export(self, project="app", stage="dev"):
        """Works like `state`, on any backend."""
        return self.pulumi("stack export", project=project, stage=stage).json["deployment"] or {}

    def commit(self):
        """Makes the folder a git repository, if it is none, and commits all of it."""
        self.run("git", "init", "--quiet", "--initial-branch=main")
        self.run("git", "add", "--all")
        self.run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "Save")

    def locks(self):
        return list((self.backend / ".pulumi" / "locks").rglob("*.json"))

    def live(self, kind, namespace=None):
        """The objects that Pulumi made, by name."""
        objects = self.cluster.list(kind, namespace or self.namespace)
        return {
            each["metadata"]["name"]: each
            for each in objects
            if not each["metadata"]["name"].startswith(("kube-root-ca", "invoke-pulumi-"))
        }

    def uids(self, kind, namespace=None):
        return {name: each["metadata"]["uid"] for name, each in self.live(kind, namespace).items()}

    def snapshot(self):
        """Every file of this machine, for showing that nothing was written."""
        folders = (self.root, self.home, self.tmp, self.backend)
        files = (each for folder in folders for each in folder.rglob("*") if each.is_file())
        return {each: each.read_bytes() for each in files if "__pycache__" not in each.parts}


def inv_command(first, *rest):
    return ["inv", "--write-pyc", *first.split(), *map(str, rest)]
