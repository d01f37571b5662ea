"""Getting the tools, each time into an empty tools folder."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import tarfile
import zipfile

import pytest
from support.sandboxes import runtime_in, serving

from tasklib import sandbox
from tasklib.errors import Interrupted, UsageError
from tasklib.events import Progress
from tasklib.runtime import Runtime
from tasklib.sandbox import provider, toolbox
from tasklib.sandbox.instance import DAEMONS

needs_go = pytest.mark.skipif(not shutil.which("go"), reason="needs Go")
#: Stands for the real module, whose build takes ten minutes. Its import makes the build long enough to stop.
SMALL_PROVIDER = """package provider
import "os"
func Serve(name, version string, schema, mapping []byte) { os.Stdout.WriteString(name + " " + version) }
"""


@pytest.fixture
def only_pulumi(tmp_path):
    """A PATH with the real Pulumi and no Go."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "pulumi").symlink_to(toolbox.pulumi(Runtime()))
    return folder


def without_tools(tmp_path, **environ):
    return runtime_in(tmp_path, TASKLIB_TOOLS_DIR=tmp_path / "tools", **environ)


def with_mirror(tmp_path, path, url):
    return without_tools(tmp_path, PATH=path, TASKLIB_PLUGIN_SERVER=url, **{provider.NO_DOWNLOADS: None})


def archive(name, content):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        entry = tarfile.TarInfo(name)
        entry.size, entry.mode = len(content), 0o755
        tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.pulumi_version
def test_pulumi_downloads_the_provider_once(tmp_path, only_pulumi):
    with serving(lambda *_: (200, archive(toolbox.PROVIDER_PROGRAM, b"as released"))) as mirror:
        for home in tmp_path / "one", tmp_path / "two":
            provider.install(home, with_mirror(tmp_path, only_pulumi, mirror.url))
            assert (home / toolbox.PLUGIN).read_bytes() == b"as released"
            assert os.access(home / toolbox.PLUGIN, os.X_OK)
    assert len(mirror.paths) == 1
    assert mirror.paths[0].startswith("/pulumi-resource-kubernetes-v4.24.1-")


@pytest.mark.pulumi_version
@pytest.mark.parametrize(
    ("answer", "reason"),
    [((404, b""), "404"), ((200, archive("README.md", b"")), "the archive has no")],
    ids=["missing", "empty"],
)
def test_a_failed_download_turns_to_go(answer, reason, tmp_path, only_pulumi):
    with serving(lambda *_: answer) as mirror:
        runtime = with_mirror(tmp_path, only_pulumi, mirror.url)
        with pytest.raises(UsageError, match="needs Go"):
            provider.obtain(runtime)
    assert reason in runtime.observer.text
    assert not toolbox.cached_provider(runtime).exists()


def test_without_downloads_or_go_it_says_what_to_install_and_starts_nothing(tmp_path, only_pulumi):
    (tmp_path / "tools").mkdir()
    kubernetes = toolbox.install(toolbox.KUBERNETES, Runtime()).parent
    (tmp_path / "tools" / kubernetes.name).symlink_to(kubernetes)
    with serving(lambda *_: (404, b"")) as mirror:
        runtime = without_tools(tmp_path, PATH=only_pulumi, TASKLIB_PLUGIN_SERVER=mirror.url)
        with pytest.raises(UsageError, match="needs Go") as caught:
            sandbox.start("box", runtime)
    assert "Install Go 1.24" in caught.value.hint
    assert mirror.paths == []
    assert not any(sandbox.locate("box", runtime).is_alive(name) for name in DAEMONS)


@pytest.mark.parametrize("form", ["http://me:hunter2@{}", "{}", "http://[{}"])
def test_a_bad_mirror_is_refused_without_repeating_it(form, tmp_path, only_pulumi):
    with serving(lambda *_: (404, b"")) as mirror:
        url = form.format(mirror.url.removeprefix("http://"))
        with pytest.raises(UsageError, match="TASKLIB_PLUGIN_SERVER") as caught:
            provider.obtain(with_mirror(tmp_path, only_pulumi, url))
    assert url not in caught.value.message
    assert mirror.paths == []


def go_environ(tmp_path, proxy):
    """Keeps Go to this proxy, and to caches of the test's own."""
    caches = {"GOMODCACHE": tmp_path / "modules", "GOCACHE": tmp_path / "objects", "GOFLAGS": "-modcacherw"}
    return {"GOENV": "off", "GOPROXY": proxy, "GOSUMDB": "off", "GOPRIVATE": "", "GONOPROXY": "", **caches}


def small_module(proxy):
    module, revision = provider.MODULE, provider.REVISION
    versions = proxy / module / "@v"
    versions.mkdir(parents=True)
    (versions / f"{revision}.info").write_text(json.dumps({"Version": revision}))
    (versions / f"{revision}.mod").write_text(f"module {module}\n")
    with zipfile.ZipFile(versions / f"{revision}.zip", "w") as source:
        source.writestr(f"{module}@{revision}/pkg/provider/serve.go", SMALL_PROVIDER)
    return proxy.as_uri()


@needs_go
@pytest.mark.slow
def test_an_interrupted_build_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(provider, "REPORT_EVERY", 0.05)
    environ = go_environ(tmp_path, small_module(tmp_path / "proxy"))
    first, second = without_tools(tmp_path, **environ), without_tools(tmp_path, **environ)

    def shares_to_go(runtime):
        counts = re.findall(r"(\d+) of (\d+) packages to go \(\w+ in\)", runtime.observer.text)
        return [int(left) / int(total) for left, total in counts]

    def interrupt_midway(_event):
        if min(shares_to_go(first), default=1) < 0.6:
            first.cancellation.request(signal.SIGINT)

    first.observer.on_event = interrupt_midway
    with pytest.raises(Interrupted):
        provider.obtain(first)
    assert not toolbox.cached_provider(first).exists()
    assert "ten minutes" in first.observer.text
    assert shares_to_go(first)[0] > 0.9

    program = provider.obtain(second)
    assert shares_to_go(second)[0] < 0.8
    assert second.observer.of(Progress) == []
    assert subprocess.check_output([program], text=True) == "kubernetes 4.24.1"


@needs_go
def test_a_build_without_a_network_says_so(tmp_path):
    with serving(lambda *_: (502, b"")) as proxy, pytest.raises(UsageError, match="502") as caught:
        provider.obtain(without_tools(tmp_path, **go_environ(tmp_path, proxy.url)))
    assert "GOPROXY" in caught.value.hint


@pytest.mark.slow
def test_an_install_without_a_network_says_so(tmp_path):
    with serving(lambda *_: (403, b"")) as proxy:
        names = {"HTTPS_PROXY": proxy.url, "https_proxy": proxy.url, "NO_PROXY": None, "no_proxy": None}
        runtime = without_tools(tmp_path, **names)
        with pytest.raises(UsageError, match="Cannot install Pulumi from conda-forge") as caught:
            toolbox.install(toolbox.PULUMI, runtime)
    assert proxy.paths
    assert "needs the network" in caught.value.hint
    assert not toolbox.PULUMI.is_installed(runtime)


@pytest.mark.slow
def test_a_platform_without_the_packages_is_told_about_kind(tmp_path):
    absent = toolbox.KUBERNETES._replace(specs=("etcd <0.0.1",))
    with pytest.raises(UsageError, match="for this platform") as caught:
        toolbox.install(absent, without_tools(tmp_path))
    assert "stages: {dev: {cluster: local, bootstrap: auto}}" in caught.value.hint


@pytest.mark.slow
def test_a_platform_with_only_newer_packages_gets_those(tmp_path):
    only_newer = toolbox.KUBERNETES._replace(specs=("etcd >=0.0.1,<0.0.2",))
    assert (toolbox.install(only_newer, without_tools(tmp_path)) / "etcd").exists()


@pytest.mark.slow
def test_pulumi_comes_from_conda_forge_with_no_other_program(tmp_path):
    runtime = without_tools(tmp_path, PATH=tmp_path)
    pulumi = toolbox.pulumi(runtime)
    assert pulumi.parent == sandbox.locate("box", runtime).pulumi_bin
    programs = [path.name for path in pulumi.parent.iterdir()]
    assert "pulumi-language-python" in programs
    assert all(name.startswith("pulumi") for name in programs)
    percents = [event.done for event in runtime.observer.of(Progress)]
    assert percents[0] < percents[-1] == 100
    environ = {**runtime.environ, "PULUMI_HOME": str(tmp_path / "home")}
    assert subprocess.check_output([pulumi, "version"], env=environ, text=True).lstrip("v").startswith("3.")
