"""Programs in TypeScript and Go, run by Pulumi's real language hosts. `tests/lab/hosts` builds those."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from support.repo import PROJECT_ROOT

pytestmark = pytest.mark.slow

MONOREPO = PROJECT_ROOT / "examples" / "monorepo"
PASSWORD = "open-sesame"


@pytest.fixture
def hosts(repo):
    if not os.environ.get("TASKLIB_TEST_HOSTS"):
        pytest.skip("needs the hosts for Node.js and Go: export TASKLIB_TEST_HOSTS=$(tests/lab/hosts)")
    folder = Path(os.environ["TASKLIB_TEST_HOSTS"])
    repo.environ["PATH"] += f"{os.pathsep}{folder / 'bin'}"
    shutil.rmtree(repo.root / "pulumi")
    return folder


def edit(file, old, new):
    """Returns the number of the line."""
    text = file.read_text()
    file.write_text(text.replace(old, new, 1))
    return text[: text.index(old)].count("\n") + 1


def pod_of(repo, namespace):
    (deployment,) = repo.live("deployment", namespace).values()
    return deployment["spec"]["template"]["spec"]


def test_a_typescript_monorepo_from_init_to_a_rollback(repo, hosts):
    repo.environ |= {"npm_config_cache": str(hosts / "npm"), "npm_config_offline": "true"}
    ignored = shutil.ignore_patterns("node_modules", "dist", "stacks.yaml", ".kube")
    shutil.copytree(MONOREPO, repo.root, ignore=ignored, dirs_exist_ok=True)
    (repo.root / "stacks.yaml").unlink()
    shared = repo.root / "packages/conventions/src/index.ts"
    dev, prod = (f"{repo.namespace}-api-{stage}" for stage in ("dev", "prod"))
    confirm = ("--confirm", repo.name("api", "prod"))

    drafted = repo.run("invoke-pulumi", "init", "--json").json["stacks"]
    assert {(stack["project"], stack["stage"]) for stack in drafted} >= {("api", "prod"), ("platform", "dev")}
    assert "none" not in [stack["cluster"] for stack in drafted]

    repo.config = yaml.safe_load((MONOREPO / "stacks.yaml").read_text())
    repo.config["clusters"] = {"local": {"context": repo.cluster.context}}
    repo.config["defaults"] |= {"bootstrap": "auto", "settle": 0, "fail_after": "1s"}
    repo.config["defaults"]["namespace"] = f"{repo.namespace}-{{project}}-{{stage}}"
    repo.save()

    # The compiler's message has the file and the line, for a project and for the package that `build:` makes.
    line = edit(repo.root / "infra/platform/index.ts", "getStack", "getStak")
    error = repo.inv("pulumi.diff platform dev --json", expect=1).json["error"]["message"]
    assert re.search(rf"index\.ts\({line},\d+\).*getStak", error), error
    edit(repo.root / "infra/platform/index.ts", "getStak", "getStack")
    line = edit(shared, "labels(app) }", "labels(7) }")
    error = repo.inv("pulumi.diff platform dev --json", expect=1).json["error"]["message"]
    assert re.search(rf"conventions/src/index\.ts\({line},\d+\).*'number'", error), error
    edit(shared, "labels(7) }", "labels(app) }")

    repo.inv("pulumi.set api dev databasePassword --secret", stdin=PASSWORD)
    repo.inv("pulumi.set api prod databasePassword --secret", *confirm, stdin=PASSWORD)
    edit(repo.root / "infra/api/Pulumi.dev.yaml", "1.27", "1.28")
    repo.inv("stacks.up dev")
    assert repo.live("job", dev) and repo.live("secret", dev) and repo.live("service", dev)
    (settings,) = repo.live("configmap", dev).values()
    assert settings["data"]["DATABASE_HOST"] == f"database.{repo.namespace}-platform-dev"

    # Checking the SDK's types takes most of each run, and has now been done for both programs.
    repo.environ["PULUMI_NODEJS_TRANSPILE_ONLY"] = "true"
    repo.inv("pulumi.up platform prod", "--confirm", repo.name("platform", "prod"))
    repo.commit()
    repo.inv("pulumi.promote api dev prod", *confirm)
    assert pod_of(repo, prod)["containers"][0]["image"] == "nginx:1.28"
    repo.commit()

    edit(shared, "automountServiceAccountToken: false", 'nodeSelector: { "no-such": "node" }')
    ran = repo.inv("stacks.diff dev --changed HEAD --json")
    assert [stack["project"] for stack in ran.json["stacks"]] == ["api"]
    assert "nodeSelector.no-such: (none) → node" in ran.err and "Deployment/api rolls" in ran.err
    assert PASSWORD not in ran.text

    # Only a build of the old package, in the old commit's checkout, can bring the old pods back.
    repo.commit()
    failed = repo.inv("pulumi.up api prod --timeout 10s --json", *confirm, expect=5).json
    assert failed["rollback"] == {"ok": True, "error": None}
    assert "nodeSelector" not in pod_of(repo, prod)
    assert "no-such" in (shared.parents[1] / "dist/index.js").read_text()
    assert repo.run("git", "status", "--porcelain").out == ""


def test_a_go_program_goes_up_and_back_and_is_destroyed(repo, hosts):
    caches = subprocess.check_output(["go", "env", "GOCACHE", "GOMODCACHE"], text=True).splitlines()
    repo.environ |= dict(zip(("GOCACHE", "GOMODCACHE"), caches, strict=True))
    repo.environ |= {"GOPROXY": "off", "GOSUMDB": "off", "GOTOOLCHAIN": "local", "CGO_ENABLED": "0"}
    shutil.copytree(hosts / "go-program", repo.directory())
    program = Path(shutil.copy(PROJECT_ROOT / "tests/lab/go-program/main.go", repo.directory()))
    repo.write("pulumi/app/Pulumi.yaml", "name: app\nruntime: go\n")

    line = edit(program, '"image": image', '"image": picture')
    error = repo.inv("pulumi.diff app dev --json", expect=1).json["error"]["message"]
    assert re.search(rf"main\.go:{line}:\d+: undefined: picture", error), error
    edit(program, '"image": picture', '"image": image')

    repo.commit()
    repo.inv("pulumi.up app dev")
    edit(program, "web:1", "web:2")
    repo.commit()
    repo.inv("pulumi.up app dev")
    assert pod_of(repo, repo.namespace)["containers"][0]["image"] == "web:2"

    last = repo.inv("pulumi.rollback app dev --report r.md").out.splitlines()[-1]
    assert re.fullmatch(r"Running now: release \d \(commit \w{8}\), ready\.", last)
    assert (repo.root / "r.md").read_text().split("\n\n")[1] == last
    assert pod_of(repo, repo.namespace)["containers"][0]["image"] == "web:1"
    repo.inv("pulumi.destroy app dev --yes")
    assert not repo.live("deployment")
