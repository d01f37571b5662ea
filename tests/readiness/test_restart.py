import pytest
from support import sandboxes
from support.clusters import Cluster
from support.deployed import Site, in_background
from support.manifests import config_map

from tasklib import sandbox


@pytest.mark.slow
def test_a_wait_outlives_a_real_api_server(tmp_path):
    runtime = sandboxes.runtime_in(tmp_path)
    box = sandbox.start("restarted", runtime)
    try:
        site = Site(Cluster(box.kubeconfig), "default")
        subject = site.create(config_map("flag", {"pulumi.com/waitFor": "jsonpath={.data.state}=done"}))
        waiting = in_background(site.verify, subject, timeout=240)
        site.seen.wait_for("waiting for .data.state")
        sandboxes.kill(sandboxes.pids(box)["kube-apiserver"])
        site.seen.wait_for("cannot be read")
        sandbox.start("restarted", runtime)
        site.patch("cm", "flag", {"data": {"state": "done"}})
        assert waiting.result()[0].status == "ready"
    finally:
        sandbox.stop("restarted", runtime)
