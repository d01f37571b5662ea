import base64
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support import access, keyrings

from tasklib import secrets
from tasklib.access import kubeconfig
from tasklib.access.rights import whoami
from tasklib.access.sources import (
    InCluster,
    KubeconfigData,
    KubeconfigFiles,
    StackOutput,
    choose,
    handoff,
    open_source,
)
from tasklib.config.stack import Cluster
from tasklib.errors import AccessError, UsageError

EU = Cluster("eu", context="main")
TEXT = access.kubeconfig_text({"server": "https://127.0.0.1:1"}, {"token": "s3cret"})


def test_files_are_the_named_one_or_the_variable_or_the_default():
    environ = {"HOME": "/home/ann", "KUBECONFIG": os.pathsep.join(["/a", "", "/b", "/a"])}
    assert choose(replace(EU, kubeconfig=Path("/eu")), environ) == KubeconfigFiles((Path("/eu"),), "main")
    assert choose(EU, environ).paths == (Path("/a"), Path("/b"))
    assert choose(EU, {**environ, "KUBECONFIG": ""}).paths == (Path("/home/ann/.kube/config"),)
    with pytest.raises(UsageError, match="never assumed"):
        choose(Cluster("eu"), environ)


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        access.encoded(TEXT),
        access.encoded(TEXT).rstrip("="),
        base64.encodebytes(TEXT.encode()).decode(),
    ],
    ids=["text", "base64", "unpadded", "wrapped"],
)
def test_data_beats_files(data):
    environ = {"TASKLIB_KUBECONFIG_DATA": data}
    source = choose(Cluster("eu", context="prod-eu", kubeconfig=Path("/eu")), environ)
    assert source == KubeconfigData("main")
    assert open_source(source, environ).credential().token == "s3cret"


def test_data_must_name_each_context_when_a_run_spans_clusters():
    environ = {"TASKLIB_KUBECONFIG_DATA": TEXT}
    assert choose(EU, environ, spans_clusters=True) == KubeconfigData("main")
    with pytest.raises(AccessError, match="no context named prod-us"):
        choose(Cluster("us", context="prod-us"), environ, spans_clusters=True)


@pytest.mark.parametrize("data", ["s3cret", "/home/ann/s3cret", "ü s3cret"])
def test_data_that_is_no_kubeconfig(data):
    with pytest.raises(AccessError, match="TASKLIB_KUBECONFIG_DATA is not a kubeconfig") as caught:
        choose(EU, {"TASKLIB_KUBECONFIG_DATA": data})
    assert "s3cret" not in caught.value.message


def test_a_generated_file_stands_for_what_it_displaced(tmp_path, environ):
    own, other, generated = tmp_path / "own", tmp_path / "other", tmp_path / ".kube/dev.yaml"
    own.write_text(TEXT)
    other.write_text(TEXT)
    for before, found in (({"KUBECONFIG": str(own)}, own), ({}, Path(environ["HOME"], ".kube/config"))):
        shell = {**environ, **before}
        for _ in range(2):  # the second time, from a shell that already names the generated file
            kubeconfig.write(generated, access.identity(other, shell, "shop"))
            shell["KUBECONFIG"] = str(generated)
            assert choose(EU, shell).paths == (found,)
    with pytest.raises(AccessError, match="is a generated one"):
        open_source(KubeconfigFiles((generated,), "main"), environ)


def test_in_cluster(tmp_path, environ, cluster, namespace, deployer_token):
    assert choose(Cluster("here", in_cluster=True), environ) == InCluster()
    with pytest.raises(AccessError, match="not a pod"):
        open_source(InCluster(tmp_path), environ)

    mounted = {
        "token": deployer_token,
        "ca.crt": cluster.endpoint.certificate_authority,
        "namespace": namespace,
    }
    for name, text in mounted.items():
        (tmp_path / name).write_text(text)
    url = urlsplit(cluster.endpoint.server)
    environ |= {"KUBERNETES_SERVICE_HOST": url.hostname, "KUBERNETES_SERVICE_PORT": str(url.port)}
    identity = access.identity(InCluster(tmp_path), environ, namespace)
    assert whoami(identity.client()) == access.user_name(namespace, "deployer")

    kubeconfig.write(tmp_path / ".kube/dev.yaml", identity)
    status = access.status_in(access.call_back(tmp_path / ".kube/dev.yaml", environ))
    assert status["token"] == deployer_token
    assert "expirationTimestamp" in status  # so that a long run reads the rotated file


PROGRAM = """
import os, pulumi, yaml
pulumi.export("text", pulumi.Output.secret(os.environ["GIVEN"]))
pulumi.export("object", pulumi.Output.secret(yaml.safe_load(os.environ["GIVEN"])))
"""


@pytest.mark.slow
@pytest.mark.pulumi_version
def test_another_stacks_output(tmp_path, box, environ, server, namespace, deployer_token):
    pulumi = shutil.which("pulumi", path=box.pulumi_bin)
    (tmp_path / "Pulumi.yaml").write_text("name: cluster\nruntime: python\n")
    (tmp_path / "__main__.py").write_text(PROGRAM)
    environ |= {"PULUMI_SKIP_UPDATE_CHECK": "true", "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true"}
    environ |= {"PULUMI_PYTHON_CMD": sys.executable}
    keys = {"PULUMI_CONFIG_PASSPHRASE": ["passphrase"]}
    name, backend = "organization/cluster/dev", f"file://{tmp_path}"
    source = StackOutput(name, tmp_path, backend, "text", None, pulumi, {}, keys)
    right = {**environ, "PULUMI_CONFIG_PASSPHRASE": "upstream"}
    wrong = {**environ, "PULUMI_CONFIG_PASSPHRASE": "downstream"}

    text = access.kubeconfig_text(server, {"token": deployer_token})
    for command in (["stack", "init", name], ["up", "--yes", "--skip-preview"]):
        with pytest.raises(AccessError, match="not deployed"):
            open_source(source, right)
        variables = {**right, "PULUMI_BACKEND_URL": backend, "GIVEN": text}
        subprocess.run([pulumi, *command, "--non-interactive"], cwd=tmp_path, env=variables, check=True)

    assert open_source(replace(source, output="object"), right).credential().token == deployer_token
    with pytest.raises(AccessError, match="output named txt") as caught:
        open_source(replace(source, output="txt"), right)
    assert caught.value.hint == "Did you mean text?"
    for variables in (wrong, environ):
        with pytest.raises(AccessError, match="passphrase"):
            open_source(source, variables)

    identity, generated = access.identity(source, right, namespace, None), tmp_path / ".kube/dev.yaml"
    kubeconfig.write(generated, identity)
    under_our_run = {**wrong, **handoff(source, identity.context)}
    assert access.status_in(access.call_back(generated, under_our_run))["token"] == deployer_token

    keyring = {**keyrings.backend("Limited", tmp_path), "TASKLIB_KEYRING": ""}
    secrets.store("passphrase", "upstream", keyring)
    for variables in (wrong, environ):  # plain pulumi, and plain kubectl
        assert access.status_in(access.call_back(generated, variables | keyring))["token"] == deployer_token
    assert access.files_holding(tmp_path, deployer_token) == []
