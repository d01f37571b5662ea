"""Follows each tutorial on a machine and a sandbox of its own, and then the guides that build on it.

With TASKLIB_TEST_RENEW_DOCS=1, the output of each command is written into its page.
"""

import os
from contextlib import contextmanager

import pytest
import yaml
from support.manual import DOCS, Reader, blocks, gist
from support.repo import INHERITED, PROJECT_ROOT

from tasklib import sandbox
from tasklib.runtime import Runtime


def guides(names):
    return [f"guides/{name}.md" for name in names.split()]


#: Each page goes on from the repository as the one before has left it.
FIRST_DEPLOY = [
    "getting-started/first-deploy.md",
    *guides("roll-back shared-namespace stages deploy promote ci checks preview-stages sandbox"),
    *guides("migration-jobs rotate-a-secret helm rename-a-project monorepo"),
]
ADOPTION = [
    "getting-started/adopt-a-stage.md",
    *guides("adopt service-account backends troubleshooting second-engineer"),
]
GIT = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "you"), ("EMAIL", "you@example.com"))
}


@contextmanager
def new_machine(folder):
    home = folder / "home"
    home.mkdir(exist_ok=True)
    environ = {name: os.environ[name] for name in INHERITED if name in os.environ} | GIT
    environ |= {"TASKLIB_KEYRING": "off", "TASKLIB_SANDBOX_DIR": str(home / "sandboxes"), "USER": "you"}
    environ["GOGC"] = "400"  # Pulumi and its plugins end too soon for collecting garbage to pay.
    environ["EXAMPLES"] = str(PROJECT_ROOT / "examples")
    try:
        yield Reader(home, environ, renews=bool(os.environ.get("TASKLIB_TEST_RENEW_DOCS")))
    finally:
        sandbox.stop("local", Runtime(environ=environ))


def give_a_cluster(reader):
    """Gives the reader plain Pulumi with its provider, and a cluster under the context `prod-eu`."""
    box = sandbox.start("local", Runtime(environ=reader.environ))
    kubeconfig = yaml.safe_load(box.kubeconfig.read_text())
    kubeconfig["current-context"] = kubeconfig["contexts"][0]["name"] = "prod-eu"
    for folder in (".kube", ".pulumi"):
        (reader.home / folder).mkdir()
    (reader.home / ".kube" / "config").write_text(yaml.safe_dump(kubeconfig))
    (reader.home / ".pulumi" / "plugins").symlink_to(box.pulumi_home / "plugins")
    reader.environ["PULUMI_HOME"] = str(reader.home / ".pulumi")
    reader.environ["KUBECONFIG"] = str(reader.home / ".kube" / "config")
    if box.pulumi_bin:
        reader.environ["PATH"] += f"{os.pathsep}{box.pulumi_bin}"


@pytest.mark.slow
def test_from_nothing_to_a_rollback(tmp_path):
    with new_machine(tmp_path) as reader:
        for page in FIRST_DEPLOY:
            reader.follow(DOCS / page)


@pytest.mark.slow
def test_from_plain_pulumi_to_an_adopted_stage(tmp_path):
    with new_machine(tmp_path) as reader:
        give_a_cluster(reader)
        for page in ADOPTION:
            reader.follow(DOCS / page)


def test_every_guide_shows_output_and_every_page_that_does_is_followed():
    showing = {page for page in DOCS.rglob("*.md") if blocks(page, "console")}
    assert showing == {DOCS / page for page in (*FIRST_DEPLOY, *ADOPTION)}
    assert showing >= set(DOCS.glob("guides/*.md"))


def test_the_readme_shows_a_refusal_of_the_tutorial():
    (shown,) = blocks(PROJECT_ROOT / "README.md", "console")
    assert "--allow preflight" in shown
    assert gist(shown) in map(gist, blocks(DOCS / FIRST_DEPLOY[0], "console"))
