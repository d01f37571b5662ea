"""What `init` decides from states and kubeconfigs. Each draft is checked by loading its stacks.yaml."""

import base64
import json
from dataclasses import dataclass, field

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.states import ENCRYPTED, config_map, decrypted, entry, provider, reference, state

from tasklib.config import workspace
from tasklib.config.names import OPEN_CONTEXT
from tasklib.onboarding.draft import draft, lift, stacks_yaml
from tasklib.onboarding.placement import Machine
from tasklib.onboarding.survey import ExistingStack, SourceTree, Survey
from tasklib.pulumi.backends import choose_backend
from tasklib.pulumi.project import read_project
from tasklib.pulumi.state import State
from tasklib.runtime import Runtime


def kubeconfig(*contexts, plugins=()):
    """The first context is current."""
    users = {name: {"exec": {"command": "login"}} if name in plugins else {"token": "t"} for name in contexts}
    return {
        "current-context": contexts[0],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}} for name in contexts],
        "users": [{"name": name, "user": user} for name, user in users.items()],
    }


EKS = kubeconfig("eks")
TEXT = yaml.safe_dump(EKS)


@dataclass
class Team:
    root: object
    surveys: list = field(default_factory=list)
    #: The UIDs in each cluster that answers, by context.
    live: dict = field(default_factory=dict)
    asked: list = field(default_factory=list)

    def contexts(self, *names, **options):
        (self.root / "kubeconfig").write_text(json.dumps(kubeconfig(*names, **options)))

    def add(self, name, stacks=None, program="import pulumi_kubernetes", backend="s3://state", org=None):
        folder = self.root / "pulumi" / name
        folder.mkdir(parents=True)
        (folder / "Pulumi.yaml").write_text(f"name: {name}\nruntime: python\n")
        (folder / "__main__.py").write_text(program)
        project = read_project(folder)
        existing = [ExistingStack(stage, {}, each, org) for stage, each in (stacks or {"dev": None}).items()]
        self.surveys.append(Survey(project, choose_backend(backend, project, {}), existing, not stacks))

    def holds(self, _document, context, objects):
        self.asked.append(context)
        return any(each.uid in self.live[context] for each in objects) if context in self.live else None

    def init(self):
        machine = Machine(self.root, {"KUBECONFIG": str(self.root / "kubeconfig")}, self.holds)
        self.draft = draft(self.surveys, SourceTree(self.root, Runtime(environ={"PATH": ""})), machine)
        self.text = stacks_yaml(self.draft)
        self.workspace = workspace.parse(self.text, self.root / "stacks.yaml")
        return {str(each.ref): each for each in self.workspace.all_stacks()}


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


def on_default(uid):
    return state(default := provider(), config_map(default, uid))


def fed(value, *references, by=None, **inputs):
    explicit = provider("k8s", references if by is None else by, kubeconfig=value, **inputs)
    return state(*references, explicit, config_map(explicit, "uid"))


ARN = "arn:aws:eks:eu-west-1:1:cluster/production"


@pytest.mark.parametrize(
    "deployed", [None, State({}), on_default("uid")], ids=["unknown", "empty", "deployed"]
)
@pytest.mark.parametrize(
    ("stage", "contexts", "chosen"),
    [
        ("prod", ["minikube"], OPEN_CONTEXT),
        ("Production", ["minikube", "staging"], OPEN_CONTEXT),
        ("dev", ["prod"], OPEN_CONTEXT),
        ("prod", ["non-prod", "pre_prod", "prod-eu", "prod@lab", "gke_prod_eu_lab"], OPEN_CONTEXT),
        ("prod", ["gke_a_eu_prod", "gke_b_us_prod"], OPEN_CONTEXT),
        ("Production", ["minikube", "prod"], "prod"),
        ("prod", ["minikube", ARN], ARN),
        ("qa", ["minikube", "admin@QA"], "admin@QA"),
    ],
)
def test_a_context_is_never_taken_for_being_current(team, deployed, stage, contexts, chosen):
    team.contexts(*contexts)
    team.add("web", {stage: deployed})
    assert team.init()[f"web/{stage}"].cluster.context == chosen
    assert ("# GUESS" in team.text) is not team.draft.stacks[0].open


@pytest.mark.parametrize(
    ("live", "chosen"),
    [
        ({"now": [], "prod": [], "eu": ["uid"]}, "eu"),
        ({"now": ["uid"]}, "now"),
        ({"prod": ["uid"], "eu": ["uid"]}, "prod"),
        ({"now": [], "prod": [], "eu": [], "other": ["uid"]}, OPEN_CONTEXT),
    ],
)
def test_objects_decide_before_names_and_no_stranger_is_logged_in_to(team, live, chosen):
    team.contexts("now", "prod", "eu", "other", plugins=["now", "prod", "other"])
    team.live = live
    team.add("web", {"prod": on_default("uid")})
    cluster = team.init()["web/prod"].cluster
    assert (cluster.context, bool(cluster.server)) == (chosen, chosen != OPEN_CONTEXT)
    assert "GUESS" not in team.text and "other" not in team.asked


def test_what_is_left_open_is_filled_in_for_one_cluster_at_a_time(team):
    team.add("web", {"prod": None, "dev": None})
    team.add("api", {"prod": None})
    team.add("edge", {"prod": fed(TEXT)})
    names = {ref: each.cluster.name for ref, each in team.init().items()}
    assert names["web/prod"] == names["api/prod"] and len(set(names.values())) == 3
    assert "eks.invalid" not in team.text


@pytest.mark.parametrize(
    ("given", "outputs", "guessed"),
    [
        (TEXT, {"access": TEXT, "url": "https://eks.invalid", "size": 3}, False),
        (json.dumps(EKS), {"access": EKS}, False),
        (TEXT, {"access": base64.b64encode(TEXT.encode()).decode()}, False),
        (decrypted(TEXT), {"kubeconfig": kubeconfig("other"), "access": decrypted(TEXT)}, False),
        (ENCRYPTED, {"password": ENCRYPTED, "kubeConfigRaw": ENCRYPTED}, True),
        (ENCRYPTED, {"access": TEXT}, True),
    ],
    ids=["text", "object", "base64", "decrypted", "encrypted", "half encrypted"],
)
def test_a_provider_that_an_output_feeds_gets_from_stack(team, given, outputs, guessed):
    team.contexts("eks")
    team.add("app", {"prod": fed(given, reference("organization/eks/prod", **outputs))})
    team.add("eks", {"prod": state(**outputs)})
    stacks = team.init()
    source = stacks["app/prod"].cluster.from_stack
    assert source.stack == stacks["eks/prod"] and source.stack.cluster is None
    assert source.output == ("access" if "access" in outputs else "kubeConfigRaw")
    assert ("GUESS" in team.text) is guessed and "needs" not in team.text


def test_from_stack_keeps_another_stage_and_the_providers_context(team):
    shared = fed(TEXT, reference("organization/eks/shared", kubeconfig=TEXT), context="eks")
    team.add("app", {"dev": shared, "qa": shared})
    team.add("eks", {"shared": state(kubeconfig=TEXT)})
    stacks = team.init()
    cluster = stacks["app/dev"].cluster
    assert (cluster.from_stack.stack.stage, cluster.context) == ("shared", "eks")
    assert stacks["app/qa"].cluster == cluster


@pytest.mark.parametrize(
    "app",
    [
        fed(ENCRYPTED, reference("organization/eks/prod", kubeconfig=ENCRYPTED, kubeconfigUs=ENCRYPTED)),
        fed(ENCRYPTED, reference("organization/eks/prod", kubeconfig=ENCRYPTED), by=[]),
        fed(TEXT, reference("organization/eks/prod", endpoint="eks.invalid", ca="AAAA")),
        fed(TEXT, reference("organization/eks/prod", kubeconfig=kubeconfig("other"))),
        fed(TEXT, reference("organization/elsewhere/prod", kubeconfig=TEXT)),
    ],
    ids=["two candidates", "not fed by it", "put together", "another server", "another repository"],
)
def test_an_output_that_state_does_not_show_is_not_guessed(team, app):
    team.contexts("minikube")
    team.add("app", {"prod": app})
    team.add("eks", {"prod": state(kubeconfig=TEXT)})
    cluster = team.init()["app/prod"].cluster
    assert (cluster.from_stack, cluster.context) == (None, OPEN_CONTEXT)


def test_a_stack_that_makes_its_cluster_or_only_renders_has_none(team):
    team.add("eks", {"prod": fed(TEXT, entry("aws:eks/cluster:Cluster", "main"))})
    team.add("render", {"prod": state(provider("files", renderYamlToDirectory="out"))})
    assert [each.cluster for each in team.init().values()] == [None, None]


def test_only_a_program_without_a_kubeconfig_of_its_own_gets_the_sandbox(team):
    team.add("plain")
    team.add("app", program='pulumi_kubernetes.Provider("k8s", kubeconfig=eks.get_output("access"))')
    stacks = team.init()
    assert stacks["plain/dev"].cluster.sandbox and not stacks["plain/dev"].protected
    assert stacks["app/dev"].cluster.context == OPEN_CONTEXT and stacks["app/dev"].protected


AWS = state(entry("pulumi:providers:aws", "default"))
LIBRARY = "from shared import service"


@pytest.mark.parametrize(
    ("program", "shared", "stacks", "context"),
    [
        (LIBRARY, "shared/k8s.py", None, OPEN_CONTEXT),
        (LIBRARY, "shared/k8s.py", {"dev": None}, OPEN_CONTEXT),
        (LIBRARY, None, {"dev": State({})}, OPEN_CONTEXT),
        ("import pulumi_aws", "shared/k8s.py", {"dev": None}, OPEN_CONTEXT),
        ("import pulumi_aws", ".infra/lib/k8s.ts", {"dev": None}, OPEN_CONTEXT),
        ("import pulumi_aws", "node_modules/k8s.js", {"dev": None}, None),
        ("import pulumi_aws", None, None, None),
        (LIBRARY, "shared/k8s.py", {"dev": AWS}, None),
        (LIBRARY, "shared/k8s.py", {"dev": None, "prod": AWS}, None),
        (LIBRARY, None, {"dev": None, "prod": on_default("uid")}, "dev"),
    ],
)
def test_cluster_none_takes_evidence(team, program, shared, stacks, context):
    team.contexts("minikube", "dev")
    if shared:
        (team.root / shared).parent.mkdir(parents=True)
        (team.root / shared).write_text("import pulumi_kubernetes")
    team.add("web", stacks, program=program)
    cluster = team.init()["web/dev"].cluster
    assert (cluster and cluster.context) == context
    assert ("give it `cluster: none`" in team.text) is (context == OPEN_CONTEXT)


@pytest.mark.parametrize(
    ("url", "written"),
    [
        ("s3://state?region=eu-west-1&awssdk=v2", "s3://state?region=eu-west-1&awssdk=v2"),
        ("file:///mnt/state", "file:///mnt/state"),
        ("file://~", "file://~"),
        ("file://../../state", "file://./state"),
        ("https://pulumi.example.com", "https://pulumi.example.com"),
        ("postgres://user:hunter2@db/state", None),
        ("azblob://state?sig=hunter2", None),
        ("s3://state?endpoint=user:hunter2@minio", None),
    ],
)
def test_the_backend_that_has_the_stack_is_written_unless_its_url_may_be_secret(team, url, written):
    team.add("web", {"dev": State({})}, backend=url, org="acme")
    team.init()
    assert yaml.safe_load(team.text).get("backend") == written and "hunter2" not in team.text
    assert any("may hold a secret" in warning.text for warning in team.draft.warnings) is (written is None)


@pytest.mark.parametrize(
    ("server", "named", "deployed", "pinned"),
    [
        ("https://eu.invalid", True, False, True),
        ("https://127.0.0.1:6443", True, True, True),
        ("https://127.0.0.1:6443", True, False, False),
        ("https://eu.invalid", False, False, False),
    ],
)
def test_the_server_is_pinned_or_else_offered_in_a_comment(team, server, named, deployed, pinned):
    (team.root / "kubeconfig").write_text(
        json.dumps(kubeconfig("prod")).replace("https://prod.invalid", server)
    )
    team.add("web", {"prod": on_default("uid") if deployed else State({})})
    team.surveys[0].stacks[0].config.update({"kubernetes:context": "prod"} if named else {})
    assert team.init()["web/prod"].cluster.server == (server if pinned else None)
    assert server in team.text


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("acme/db/prod", ["db/prod"]),
        ("acme/db/shared", ["db/shared"]),
        ("acme/dev", ["app/dev"]),
        ("dev", ["app/dev"]),
        *[(name, []) for name in ("acme/app/prod", "acme/db/gone", "other/db/prod", "acme/apart/prod")],
    ],
)
def test_a_reference_is_a_need_if_it_names_a_stack_of_this_repository(team, name, needs):
    team.add("app", {"prod": state(reference(name)), "dev": state()}, program="", org="acme")
    team.add("db", {"prod": state(), "shared": state()}, program="", org="acme")
    team.add("apart", {"prod": state()}, program="", backend="s3://another")
    assert list(map(str, team.init()["app/prod"].needs)) == needs


def test_a_cycle_of_references_costs_a_need_and_never_the_cluster(team):
    team.add("eks", {"prod": state(reference("organization/dns/prod"), kubeconfig=TEXT)})
    team.add("dns", {"prod": state(reference("organization/app/prod"))})
    team.add("app", {"prod": fed(TEXT, reference("organization/eks/prod", kubeconfig=TEXT))})
    assert list(team.init()) == ["dns/prod", "eks/prod", "app/prod"]
    assert [warning.text.partition(",")[0] for warning in team.draft.warnings] == ["dns/prod reads app/prod"]


def test_a_large_repository_says_each_thing_once(team):
    stages = ("dev", "prod", "prod-eu", "Production")
    team.add("eks", {stage: state(kubeconfig=TEXT) for stage in stages})
    team.add("db", {stage: state() for stage in stages}, program="")
    for number in range(80):
        stacks = {
            stage: fed(
                TEXT,
                reference(f"organization/eks/{stage}", kubeconfig=TEXT),
                reference(f"organization/db/{stage}"),
                namespace=f"app{number}",
            )
            for stage in stages
        }
        team.add(f"app{number}", stacks)
    team.add("late", {"dev": State({}), "prod": State({})}, program="import pulumi_aws")

    stacks = team.init()

    written = yaml.safe_load(team.text)
    shared = {"cluster": "eks", "needs": ["db"], "protected": True, "manage_kubeconfig": False}
    assert written["stages"] == dict.fromkeys(stages, shared)
    assert written["projects"]["app7"] == {"namespace": "app7"} and len(stacks) == 330
    assert written["backend"] == "s3://state" and stacks["late/dev"].backend == "s3://state"
    assert {ref for ref, each in stacks.items() if not each.protected} == {"late/dev"}
    assert list(map(str, stacks["app7/Production"].needs)) == ["db/Production", "eks/Production"]
    assert not [each for each in team.workspace.warnings() if "server pin" not in each.text]


DEFAULTS = {"cluster": "a", "namespace": "a"}
a_stack = st.tuples(st.sampled_from("pqrs"), st.sampled_from("xyz"))
its_settings = st.fixed_dictionaries(dict.fromkeys(DEFAULTS, st.sampled_from("abc")))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(a_stack, its_settings))
def test_lifting_changes_no_stacks_settings(stacks):
    levels = lift(stacks, DEFAULTS)
    for (project, stage), wanted in stacks.items():
        assert (
            DEFAULTS | levels.stages[stage] | levels.projects[project] | levels.stacks[project, stage]
            == wanted
        )
