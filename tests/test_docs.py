"""The manual's examples are valid, its links lead somewhere, and the messages that it quotes exist."""

import ast
import json
import re
import shlex
from itertools import product

import jsonschema
import pytest
import yaml
from support.manual import DOCS, blocks
from support.repo import PROJECT_ROOT

from tasklib.config import workspace
from tasklib.guards import GUARDS

PAGES = sorted([*PROJECT_ROOT.glob("*.md"), *DOCS.rglob("*.md"), *PROJECT_ROOT.glob("examples/*/README.md")])
SCHEMA = json.loads((PROJECT_ROOT / "tasklib" / "config" / "stacks.schema.json").read_text())
COMMAND = re.compile(r"(?:^|\$\(|=true )(?:inv|invoke-pulumi) ([^)<\n]*)", re.MULTILINE)
LINK = re.compile(r"\]\(([\w./-]*)#?([\w-]*)\)")


def by_name(page):
    return str(page.relative_to(PROJECT_ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if "\nversion: 1" in page.read_text()], ids=by_name)
def test_each_stacks_yaml_loads(page):
    for text in (block for block in blocks(page, "yaml") if block.startswith("version: 1")):
        assert workspace.parse(text, PROJECT_ROOT / "stacks.yaml").all_stacks()
        jsonschema.validate(yaml.safe_load(text), SCHEMA)


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_links_lead_somewhere(page):
    for target, anchor in LINK.findall(page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_index_lists_every_page():
    listed = {DOCS / target for target, _anchor in LINK.findall((DOCS / "README.md").read_text())}
    assert listed == set(DOCS.glob("*/*.md"))


def test_every_guard_that_can_be_overridden_is_explained():
    explained = re.findall(r"^\| `(\w+)` \|", (DOCS / "concepts" / "guards.md").read_text(), re.MULTILINE)
    assert set(explained) == {guard.name for guard in GUARDS if guard.overridable}


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(file.read_text()) for file in (PROJECT_ROOT / "tasklib").rglob("*.py"))
    texts = [node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    source = "\n".join(text for text in texts if isinstance(text, str))
    cells = re.findall(r"^\| (`.*?) \|", (DOCS / "guides" / "troubleshooting.md").read_text(), re.MULTILINE)
    quoted = [message for cell in cells for message in re.findall("`(.*?)`", cell)]
    assert quoted and [message for message in quoted if message not in source] == []


def test_commands_that_show_no_output_run_dry(repo):
    """test_tutorials.py runs those that show theirs, and test_reference.py those of the page of tasks."""
    repo.config["stages"] |= {"prod": {"cluster": "main"}, "pr-*": {"cluster": "main"}}
    repo.config["clusters"]["local"] = {"sandbox": True}
    stages = {"dev": {}, "prod": {}, "pr-*": {}}
    repo.add_project("web", namespace="web", service_account="deployer", stages=stages)
    repo.commit()
    repo.run("git", "update-ref", "refs/remotes/origin/main", "HEAD")
    pages = [page for page in DOCS.rglob("*.md") if page.name != "tasks.md"]
    lines = [line for page in pages for block in blocks(page, "sh") for line in COMMAND.findall(block)]
    assert len(lines) > 20
    for line in lines:
        repo.call("--dry", *(word for word in shlex.split(line, comments=True) if word != "--dry"))


def test_the_table_of_default_rights_is_what_bootstrap_grants(repo):
    page = (DOCS / "guides" / "service-account.md").read_text()
    rows = re.findall(r"^\| ([a-z, ]+) \| ([a-z, /]+) \|$", page, re.MULTILINE)
    listed = {pair for verbs, kinds in rows for pair in product(verbs.split(", "), kinds.split(", "))}
    printed = yaml.safe_load_all(repo.call("kube.bootstrap app dev --print").out)
    (role,) = (manifest for manifest in printed if manifest["kind"] == "Role")
    assert listed == {pair for rule in role["rules"] for pair in product(rule["verbs"], rule["resources"])}
