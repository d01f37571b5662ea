"""One deployed stack, changed in many ways at once, as `diff`, its reports and the question show it."""

import pytest
from support.resources import config_map, deployment, resource
from support.terminal import Terminal

pytestmark = [pytest.mark.slow, pytest.mark.pulumi_version, pytest.mark.xdist_group("diff")]

#: Another provider's resource, a secret that the program leaks into plain data, and a warning.
MORE = """
import pulumi.dynamic

class Databases(pulumi.dynamic.ResourceProvider):
    def create(self, inputs):
        return pulumi.dynamic.CreateResult("1", inputs)

class Database(pulumi.dynamic.Resource, module="cloud", name="Database"):
    pass

config = pulumi.Config()
key = config.get("key")
Database(Databases(), "db", {"size": config.get("size"), "options": f"key={key}", "quotas": {key: 1}})
pulumi.log.warn("This program is deprecated.")
"""
SECRETS = ("first-key-value", "second-key-value", "first-literal", "second-literal")


def declare(repo, version, literal, *more):
    container = {"image": f"web:{version}", "env": [{"name": "COPY", "value": literal}]}
    repo.declare(
        config_map("page", {"color": f"color-{version}"}),
        resource("v1", "Secret", "login", {"stringData": {"word": literal}}),
        deployment("web", container=container),
        config_map("settings", {"LEVEL": f"level-{version}"}, {"name": "settings"}),
        deployment(
            "worker",
            container={"envFrom": [{"configMapRef": {"name": "settings"}}]},
            metadata={"name": "worker"},
        ),
        *more,
    )


@pytest.fixture(scope="module")
def changed(shared_repo):
    repo = shared_repo
    program = repo.directory() / "__main__.py"
    program.write_text(program.read_text() + MORE)
    repo.configure(config={"size": "small"}, keep=["ConfigMap/precious"])
    declare(repo, 1, SECRETS[2], config_map("precious"))
    repo.inv("pulumi.set app dev key --secret", stdin=SECRETS[0])
    repo.inv("pulumi.up app dev")
    repo.configure(config={"size": "large"})
    declare(repo, 2, SECRETS[3])
    repo.inv("pulumi.set app dev key --secret", stdin=SECRETS[1])
    return repo


def lines_of(text):
    return [line.strip() for line in text.splitlines()]


def test_diff_shows_each_field_the_effect_and_what_would_refuse_an_up(changed):
    ran = changed.inv("pulumi.diff app dev --json --report r.md")
    report = (changed.root / "r.md").read_text()

    assert {
        "+- replace ConfigMap/page",
        "data.color: color-1 → color-2",
        "-  delete ConfigMap/precious",
        "size: small → large",
        "quotas.[secret]: (none) → 1",
        "containers[main].image: web:1 → web:2",
        "data.word: [secret] → [secret]",
        "Deployment/web rolls",
        "Deployment/worker restarts, to read its changed config",
        "warning: This program is deprecated.",
    } <= set(lines_of(ran.err)), ran.err
    assert "[urn=" not in ran.err and ran.err.endswith("up would be refused\n")
    assert ("data", True) in [(found["guard"], found["refuses"]) for found in ran.json["objections"]]
    assert "`containers[main].image`: `web:1` → `web:2`" in report and "would refuse an `up`" in report
    assert "data.color" in report and "color-2" not in report + ran.out
    assert [secret for secret in SECRETS if secret in ran.text + report] == []


def test_a_stages_diff_has_the_same_and_report_values_adds_all_but_secrets(changed):
    ran = changed.inv("stacks.diff dev --json --report r.md --report-values")
    report = (changed.root / "r.md").read_text()

    assert "data.color: color-1 → color-2" in lines_of(ran.err)
    assert "`data.color`: `color-1` → `color-2`" in report and "color-2" in ran.out
    assert "`Deployment/web` `rolls`" in report and "would refuse an `up`" in report
    assert [secret for secret in SECRETS if secret in ran.text + report] == []


def test_verbose_gives_pulumis_own(changed):
    ran = changed.inv("pulumi.diff app dev --verbose")
    assert '"web:1" => "web:2"' in ran.out and "web:1 → web:2" not in ran.out
    assert "Deployment/web rolls" in ran.out and ran.text.count("This program is deprecated.") == 1


def test_the_question_follows_the_diff(changed):
    changed.configure(protected=True)
    terminal = Terminal(changed, "pulumi.up app dev --allow data")
    terminal.wait_for("Apply this")
    terminal.type("n\n")

    assert terminal.finish() == 4
    parts = ("web:1 → web:2", "Deployment/web rolls", "This will:", "Apply this?")
    places = [terminal.text.index(part) for part in parts]
    assert places == sorted(places) and "[urn=" not in terminal.text
