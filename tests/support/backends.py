"""Puts a `Repo` on each kind of backend: a folder, S3 with KMS on moto, and a stand-in for Pulumi Cloud."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3
from support.clusters import unique

BACKENDS = ("file", "s3", "cloud")
CLOUD = Path(__file__).parents[1] / "lab" / "cloud.py"
REGION = "us-east-1"
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
MOTO = """
import logging, threading
from moto.server import ThreadedMotoServer

logging.disable(logging.INFO)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print("http://%s:%d" % server.get_host_and_port(), flush=True)
threading.Event().wait()
"""


class Aws:
    """S3 and KMS on loopback. Every URL names the endpoint, so that no client turns to the real ones."""

    def __init__(self, url):
        self.url = url

    def new_bucket(self):
        name = unique("state")
        assert urllib3.request("PUT", f"{self.url}/{name}").status == 200
        return self.bucket_url(name)

    def bucket_url(self, name):
        return f"s3://{name}?endpoint={self.url}&region={REGION}&s3ForcePathStyle=true"

    def new_key(self):
        return self.key_url(self.kms("CreateKey")["KeyMetadata"]["KeyId"])

    def key_url(self, key):
        return f"awskms://{key}?endpoint={self.url}&region={REGION}"

    def kms(self, action, **body):
        headers = {
            "X-Amz-Target": f"TrentService.{action}",
            # moto reads the service's name from this, and checks no signature.
            "Authorization": f"AWS4-HMAC-SHA256 Credential=test/20240101/{REGION}/kms/aws4_request",
            "Content-Type": "application/x-amz-json-1.1",
        }
        answer = urllib3.request("POST", f"{self.url}/", json=body, headers=headers)
        assert answer.status == 200, answer.data
        return answer.json() if answer.data else None

    def adopt(self, repo):
        """Gives the repository a bucket and a key of its own."""
        repo.environ |= KEYS | {"AWS_ENDPOINT_URL": self.url, "PULUMI_BACKEND_URL": self.new_bucket()}
        del repo.environ["PULUMI_CONFIG_PASSPHRASE"]
        repo.config["defaults"]["secrets_provider"] = self.new_key()
        repo.save()


class Cloud:
    """The token `pul-NAME` is the user NAME, who is in the organizations `acme` and `other`."""

    def __init__(self, url):
        self.url = url

    def request(self, method, path, body=None, user="alice"):
        headers = {"Authorization": f"token pul-{user}"}
        answer = urllib3.request(method, f"{self.url}/api/{path}", json=body, headers=headers)
        assert answer.status < 300, answer.data
        return answer.json() if answer.data else None

    def define_environment(self, name, values):
        """A stack of `acme` imports it with `environment: [NAME]`."""
        self.request("PUT", f"esc/environments/acme/default/{name}", {"values": values})

    def start_update(self, name, user):
        update = self.request("POST", f"stacks/{name}/update", {}, user)["updateID"]
        self.request("POST", f"stacks/{name}/update/{update}", {}, user)

    def adopt(self, repo):
        repo.environ |= {"PULUMI_BACKEND_URL": self.url, "PULUMI_ACCESS_TOKEN": "pul-alice"}
        repo.environ["PULUMI_CONSOLE_DOMAIN"] = urlsplit(self.url).netloc  # Pulumi then prints links.
        del repo.environ["PULUMI_CONFIG_PASSPHRASE"]
        repo.org = repo.config["org"] = "acme"
        repo.save()


def lock_as(user, repo, name):
    """Takes the stack's lock, as a run on another machine would."""
    url = urlsplit(repo.environ["PULUMI_BACKEND_URL"])
    lock = {"pid": 7, "username": user, "hostname": "elsewhere", "timestamp": "2024-01-01T00:00:00Z"}
    path = f".pulumi/locks/{name}/held.json"
    if url.scheme == "file":
        (repo.backend / path).parent.mkdir(parents=True, exist_ok=True)
        (repo.backend / path).write_text(json.dumps(lock))
    elif url.scheme == "s3":
        assert (
            urllib3.request(
                "PUT", f"{repo.environ['AWS_ENDPOINT_URL']}/{url.netloc}/{path}", json=lock
            ).status
            == 200
        )
    else:
        Cloud(url.geturl()).start_update(name, user)


@contextmanager
def serving(*argv):
    """Runs a server that prints its URL first."""
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=os.environ | KEYS) as server:
        try:
            url = server.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+", url), f"{argv[0]} did not start"
            yield url
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def aws():
    with serving(sys.executable, "-c", MOTO) as url:
        yield Aws(url)


@pytest.fixture
def cloud():
    """Each test gets an empty one, since its stacks are named alike."""
    with serving(sys.executable, CLOUD) as url:
        yield Cloud(url)


@pytest.fixture
def s3_repo(repo, aws):
    aws.adopt(repo)
    return repo


@pytest.fixture
def cloud_repo(repo, cloud):
    cloud.adopt(repo)
    return repo


@pytest.fixture(params=BACKENDS)
def backend_kind(request):
    return request.param


@pytest.fixture
def backend_repo(request, backend_kind):
    """Runs the test once on each backend. `repo.name()` is the qualified name, and `repo.export()` state."""
    return request.getfixturevalue("repo" if backend_kind == "file" else f"{backend_kind}_repo")
