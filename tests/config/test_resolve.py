from pathlib import Path

import pytest
from support.stacks_yaml import HEAD, full_example, problems, stack_with, web_with, workspace

from tasklib.config.stack import (
    AdmissionCheck,
    Cluster,
    CrdCheck,
    Hooks,
    HttpCheck,
    Minters,
    RbacRule,
    ResourceCheck,
    Stack,
    StackRef,
)
from tasklib.config.workspace import parse
from tasklib.errors import UsageError


def refs(stacks):
    return [str(stack.ref) for stack in stacks]


def merged(defaults, project):
    return workspace(f"{HEAD}defaults: {{{defaults}}}\nprojects:\n  web:\n    {project}").resolve(
        "web", "dev"
    )


def test_the_full_example(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    example = workspace(full_example())
    assert example.projects == ("cluster", "platform", "myproject")
    assert (example.stages, example.sandboxes) == (("dev", "prod"), ("local",))
    assert example.stages_of("myproject") == ("dev", "prod", "pr-*")
    assert example.stages_of("platform") == ("dev", "prod")
    assert example.resolve("myproject", "pr-7") == Stack(
        project="myproject",
        stage="pr-7",
        root=Path("/repo"),
        directory=Path("/repo/pulumi/myproject"),
        org="myorg",
        backend="file:///repo/.state",
        cluster=Cluster(
            "eu",
            context="prod-eu",
            kubeconfig=Path("/home/me/.kube/eu"),
            server="https://eu.example.com",
            login=("aws", "sso", "login"),
        ),
        namespace="myproject-pr-7",
        service_account="deployer",
        needs=(StackRef("platform", "prod"),),
        config={"replicas": 2, "annotations": {"prometheus.io/port": "80"}},
        config_from="dev",
        ready=(
            CrdCheck("certificates.cert-manager.io"),
            ResourceCheck("deployment/cert-manager-webhook", namespace="cert-manager"),
            ResourceCheck("certificate/web", wait_for="condition=Ready"),
            ResourceCheck("pods", selector="app=web"),
            AdmissionCheck(Path("/repo/probes/issuer.yaml"), webhook="cert-manager-webhook"),
            HttpCheck("{outputs.url}/healthz"),
        ),
        auto_bootstrap=True,
    )


@pytest.mark.parametrize("winner", range(5))
def test_the_most_specific_level_wins(winner):
    top, defaults, stage, project, own = (f"org: o{n}" if n <= winner else "" for n in range(5))
    text = f"""
        {top}
        defaults: {{cluster: none, {defaults}}}
        stages: {{dev: {{{stage}}}}}
        projects: {{web: {{stages: {{dev: {{{own}}}}}, {project}}}}}
    """
    assert workspace(text).resolve("web", "dev").org == f"o{winner}"


@pytest.mark.parametrize(
    ("defaults", "project", "field", "expected"),
    [
        ("config: {a: {b: 1, c: [1]}}", "config: {a: {c: [2]}}", "config", {"a": {"b": 1, "c": [2]}}),
        ("config: {a: {b: 1, c: 2}}", "config: {a: {b: null}, d: ~}", "config", {"a": {"c": 2}}),
        ("config: {a: 1}", "config: {a: {b: 1}}", "config", {"a": {"b": 1}}),
        ("config: {a: 1}", "config: null", "config", {}),
        ("config: {a: 1}", "config:", "config", {"a": 1}),
        ("env: {A: 1, B: 2, C: 3}", "env: {B: x, C: null, A: }", "env", {"A": "1", "B": "x"}),
        ("flags: {up: [-a], diff: [-b]}", "flags: {up: [-c]}", "flags", {"up": ("-c",), "diff": ("-b",)}),
        ("flags: {up: [-a], diff: [-b]}", "flags: {up: null}", "flags", {"diff": ("-b",)}),
        (
            "flags: [-a]",
            "flags: {up: [-b], drift: [-c]}",
            "flags",
            {"up": ("-a", "-b"), "diff": ("-a",), "refresh": ("-a",), "destroy": ("-a",), "drift": ("-c",)},
        ),
        (
            "hooks: {up: {before: [a]}, diff: {after: [b]}}",
            "hooks: {up: {after: [[c, 1], [d]]}}",
            "hooks",
            {"up": Hooks(after=(("c", "1"), ("d",))), "diff": Hooks(after=(("b",),))},
        ),
        (
            "build: [make]",
            "build: [[helm, template], [cue, 1]]",
            "build",
            (("helm", "template"), ("cue", "1")),
        ),
        ("build: [make, '{project}-{stage}']", "{}", "build", (("make", "web-dev"),)),
        ("build: [make]", "build: []", "build", ()),
        ("", "{}", "build", ()),
        ("ignore: [a]", "ignore: [b]", "ignore", ("b",)),
        ("ready: [{crd: a}]", "ready: []", "ready", ()),
        ("timeout: 1m", "timeout: null", "timeout", 300),
        ("settle: 1m", "settle: 0", "settle", 0),
        ("protected: true", "protected:", "protected", True),
        ("protected: true", "protected: no", "protected", False),
        ("namespace: a, service_account: b", "cluster: none", "namespace", None),
        ("namespace: a, service_account: b", "cluster: none", "service_account", None),
        ("config_from: dev", "{}", "config_from", None),
        ("", "cluster: local", "auto_bootstrap", True),
        ("bootstrap: manual", "cluster: local", "auto_bootstrap", False),
        ("", "cluster: eu", "auto_bootstrap", False),
    ],
)
def test_merging(defaults, project, field, expected):
    assert getattr(merged(defaults, project), field) == expected


@pytest.mark.parametrize(
    ("settings", "field", "expected"),
    [
        ("backend: 'file://../s?no_tmp_dir=true'", "backend", "file:///s?no_tmp_dir=true"),
        ("backend: 'file://~/s'", "backend", "file://~/s"),
        ("backend: 'file:///var/s'", "backend", "file:///var/s"),
        ("backend: 's3://bucket/a'", "backend", "s3://bucket/a"),
        ("path: ./apps/web/", "directory", Path("/repo/apps/web")),
        ("watch: lib/**", "watch", ("lib/**",)),
        ("version_key: image.tag", "version_key", "image.tag"),
        ("secrets_provider: passphrase", "secrets_provider", "passphrase"),
        ("token_ttl: 10m", "token_ttl", 600),
        ("fail_after: 1m", "fail_after", 60),
        ("minters: {groups: [devs]}", "minters", Minters(groups=("devs",))),
        ("flags: {up: [--suppress-outputs, -p, 4]}", "flags", {"up": ("--suppress-outputs", "-p", "4")}),
        ("rbac: [{resources: pods, verbs: get}]", "rbac", (RbacRule(("pods",), ("get",)),)),
        (
            "rbac: [{apiGroups: ['', a], resources: b, verbs: get, resourceNames: c, cluster_wide: true}]",
            "rbac",
            (RbacRule(("b",), ("get",), ("", "a"), ("c",), cluster_wide=True),),
        ),
        ("manage_kubeconfig: false, config: {'kubernetes:kubeconfig': x}", "manage_kubeconfig", False),
        ("cluster: none, config: {'kubernetes:kubeconfig': x}", "config", {"kubernetes:kubeconfig": "x"}),
    ],
)
def test_settings(settings, field, expected):
    assert getattr(stack_with(settings), field) == expected


def test_the_folder_is_escaped_in_a_backend_url():
    stack = parse(web_with("backend: 'file://.state'"), Path("/c#/50% off?/stacks.yaml")).resolve(
        "web", "dev"
    )
    assert stack.backend == "file:///c%23/50%25 off%3F/.state"


def test_placeholders_are_filled_and_other_braces_stay():
    stack = workspace("""
        clusters: {eu: {context: "eu-{stage}"}}
        stages: {dev: {cluster: eu}}
        projects:
          web:
            namespace: "{project}-{stage}"
            service_account: "{project}"
            env: {A: '{"s":{"n":"{stage}"}}', B: "{{stage}} {{ .Values.x }} ${stage} {other} {"}
            config: {hosts: [{name: "{stage}.example.com"}]}
            hooks: {up: {on_failure: [notify, "{project}/{stage}"]}}
            rbac: [{resources: [pods], verbs: [get], namespace: "db-{stage}"}]
            ready:
              - http: "{outputs.url}/{stage}"
              - {resource: "job/{project}", for: "jsonpath={.status.x}={stage}"}
              - admission: "probes/{stage}.yaml"
    """).resolve("web", "dev")
    assert (stack.cluster.context, stack.namespace, stack.service_account) == ("eu-dev", "web-dev", "web")
    assert stack.env == {"A": '{"s":{"n":"dev"}}', "B": "{{stage}} {{ .Values.x }} ${stage} {other} {"}
    assert stack.config == {"hosts": [{"name": "dev.example.com"}]}
    assert stack.hooks["up"].on_failure == (("notify", "web/dev"),)
    assert stack.rbac[0].namespace == "db-dev"
    assert stack.ready == (
        HttpCheck("{outputs.url}/dev"),
        ResourceCheck("job/web", wait_for="jsonpath={.status.x}=dev"),
        AdmissionCheck(Path("/repo/probes/dev.yaml")),
    )


def test_a_cluster_from_a_stack_is_needed_and_keeps_its_own_backend():
    managed = workspace("""
        clusters:
          own: {from_stack: {project: eks, output: config}, context: admin}
          shared: {from_stack: {project: eks, stage: prod}}
        stages: {dev: {cluster: shared}, prod: {cluster: own}}
        projects:
          web: {needs: [eks]}
          eks: {cluster: none, backend: "s3://infra"}
    """)
    web = managed.resolve("web", "prod")
    assert web.needs == (StackRef("eks", "prod"),)
    assert (web.cluster.context, web.cluster.from_stack.output) == ("admin", "config")
    assert web.cluster.from_stack.stack.backend == "s3://infra"
    assert managed.resolve("web", "dev").needs == (StackRef("eks", "dev"), StackRef("eks", "prod"))


def test_stacks_come_after_what_they_need_and_otherwise_as_written():
    ordered = workspace("""
        defaults: {cluster: none}
        stages: {dev: {}, prod: {}}
        projects:
          z: {needs: [y]}
          y: {}
          only: {stages: {prod: {needs: [a/dev]}}}
          a: {}
    """)
    assert refs(ordered.stacks("dev")) == ["y/dev", "z/dev", "a/dev"]
    assert refs(ordered.all_stacks()) == [
        "y/dev",
        "z/dev",
        "a/dev",
        "y/prod",
        "z/prod",
        "only/prod",
        "a/prod",
    ]


PATTERNS = """
    clusters: {eu: {context: eu}}
    defaults: {cluster: eu, namespace: "{stage}"}
    stages: {dev: {}, "pr-*": {timeout: 1m, settle: 1s}, pr-1: {timeout: 2m}}
    projects:
      web: {stages: {dev: {}, "pr-*": {}, "*-old": {}}}
      any: {namespace: any, stages: {"*": {}}}
      shared: {}
"""


def test_a_pattern_holds_only_for_projects_that_list_it():
    assert refs(workspace(PATTERNS).stacks("pr-9")) == ["web/pr-9", "any/pr-9"]


def test_an_exact_stage_beats_a_pattern():
    exact, matched = (workspace(PATTERNS).resolve("web", stage) for stage in ("pr-1", "pr-2"))
    assert (exact.timeout, exact.settle) == (120, None)
    assert (matched.timeout, matched.settle) == (60, 1)


@pytest.mark.parametrize(
    ("project", "stage", "message", "hint"),
    [
        ("wbe", "dev", "no project 'wbe'", "Did you mean web?"),
        ("dev", "web", "no project 'dev'", "the project comes first"),
        ("web", "dve", "no stage 'dve'", "Did you mean dev?"),
        ("web", "Dev", "no stage 'Dev'", "Did you mean dev?"),
        ("web", "zzz", "no stage 'zzz'", "Choose from dev, pr-*, *-old."),
        ("shared", "pr-2", "no stage 'pr-2'", "projects.shared.stages"),
        ("web", "pr-*", "not a valid name", "like pr-0"),
        ("web", "pr-old", "matches both pr-* and *-old", ""),
        ("web", "pr-Fix_1", "stacks.yaml:3: defaults.namespace: not a valid namespace for web/pr-Fix_1", ""),
    ],
)
def test_what_is_mistyped_is_refused_with_a_suggestion(project, stage, message, hint):
    with pytest.raises(UsageError) as caught:
        workspace(PATTERNS).resolve(project, stage)
    assert message in caught.value.message
    assert hint in (caught.value.hint or "")


@pytest.mark.parametrize("stage", ["", ".", "..", "../x", "a/b", "--help", "a b", "a\n", "é", "x" * 101])
def test_a_pattern_matches_no_name_that_is_unsafe_as_a_file_or_an_argument(stage):
    patterns = workspace(PATTERNS)
    with pytest.raises(UsageError, match="not a valid name"):
        patterns.resolve("any", stage)
    with pytest.raises(UsageError, match="not a valid name"):
        patterns.stacks(stage)


def test_a_mistyped_stage_is_no_empty_list_of_stacks():
    with pytest.raises(UsageError) as caught:
        workspace(full_example()).stacks("prd")
    assert caught.value.hint.startswith("Did you mean prod")


@pytest.mark.parametrize("written", ["make all", "[[]]", "{before: [make]}"])
def test_build_is_refused_where_a_hook_would_be(written):
    (of_build,), (of_hook,) = (
        [line for line in problems(web_with(settings)) if line.startswith("3")]
        for settings in (f"build: {written}", f"hooks: {{up: {{before: {written}}}}}")
    )
    assert of_build.partition("build")[2] == of_hook.partition("hooks.up.before")[2] != ""
