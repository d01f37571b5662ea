"""A Helm release whose objects need more than the stack's Role grants."""

import pytest
import yaml
from support.resources import helm_release

from tasklib.access import roles

ROLE = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "Role",
    "metadata": {"name": "reaper", "annotations": {"helm.sh/hook": "pre-install,pre-upgrade"}},
    "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "patch"]}],
}


def rules_to_paste(ran):
    lines = ran.json["error"]["hint"].splitlines()
    return yaml.safe_load("\n".join(line for line in lines if line.startswith("  ")))["rbac"]


@pytest.mark.slow
def test_a_chart_that_lacks_a_right_gets_the_lines_that_grant_it(repo):
    repo.write("pulumi/app/chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}")
    repo.write("pulumi/app/chart/templates/role.yaml", yaml.safe_dump(ROLE))
    repo.declare(helm_release("site", "chart"))

    [kind] = rules_to_paste(repo.inv("pulumi.up app dev --json", expect=3))
    assert (kind["resources"], kind["verbs"]) == (["roles"], list(roles.WRITE))
    repo.configure(rbac=[kind])

    [held] = rules_to_paste(repo.inv("pulumi.up app dev --json", expect=None))
    assert (held["resources"], held["verbs"]) == (["pods"], ["patch"])
    repo.configure(rbac=[kind, held])

    repo.inv("pulumi.up app dev")
    assert "reaper" in repo.live("role")
