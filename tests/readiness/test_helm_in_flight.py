"""Fail-fast over a release whose objects Helm is slow to update."""

import base64
import gzip
import json

import pytest
import yaml
from support.clusters import eventually
from support.deployed import PROVIDER
from support.manifests import container, workload

from tasklib.events import ResourceStep
from tasklib.readiness.waiting.failfast import FailFast


@pytest.mark.slow
def test_an_upgrade_is_not_blamed_for_a_workload_that_it_has_yet_to_update(live_site):
    site, upgraded = live_site, workload("web", container(image="ALSO NOT VALID"))
    site.create(workload("web", container(image="NOT VALID")))
    body = {"version": 2, "info": {"status": "pending-upgrade"}, "manifest": yaml.safe_dump(upgraded)}
    labels = {"owner": "helm", "name": "site", "version": "2", "status": "pending-upgrade"}
    data = {"release": base64.b64encode(gzip.compress(json.dumps(body).encode())).decode()}
    record = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "site.v2", "labels": labels}}
    site.cluster.create(record | {"data": data}, site.namespace)
    urn = "urn:pulumi:dev::app::kubernetes:helm.sh/v3:Release::site"
    with FailFast(lambda _: site.client, [], site.runtime, namespace=site.namespace, fail_after=0) as watch:
        watch.observe(ResourceStep(urn, "update", "started", PROVIDER, {"name": "site"}))
        site.seen.wait_for("not updated yet")
        assert watch.verdict() is None
        site.patch("deploy", "web", {"spec": upgraded["spec"]})
        assert "ALSO NOT VALID" in eventually(watch.verdict)[0].message
