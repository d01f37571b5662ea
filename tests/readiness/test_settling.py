"""How long a new container is watched, and what that finds, on pods that really run."""

from dataclasses import replace

import pytest
from support.clusters import eventually, unique
from support.deployed import Site, in_background
from support.manifests import container, service, workload

from tasklib.access.roles import DEFAULT_RULES
from tasklib.readiness.diagnosis.causes import why_not_pulled
from tasklib.readiness.diagnosis.probes import settle_time
from tasklib.readiness.diagnosis.services import is_open_by

HTTPD = "exec httpd -f -p 8080"
PORTS = [{"containerPort": 8080}]


def tcp(port, **timing):
    return {"tcpSocket": {"port": port}, **timing}


def to(name, app, target):
    return service(name, app, ports=[{"port": 80, "targetPort": target}])


@pytest.mark.parametrize(
    ("probes", "seconds"),
    [
        ({}, 10),
        ({"readinessProbe": tcp(1)}, 5),
        ({"startupProbe": tcp(1)}, 5),
        ({"livenessProbe": tcp(1, periodSeconds=1)}, 10),
        ({"readinessProbe": tcp(1), "livenessProbe": tcp(1)}, 12),
        ({"livenessProbe": tcp(1, initialDelaySeconds=30, timeoutSeconds=5)}, 46),
        ({"livenessProbe": tcp(1, initialDelaySeconds=55)}, 60),
        ({"livenessProbe": tcp(1, initialDelaySeconds=300)}, 10),
    ],
)
def test_the_probes_give_the_settle_time(probes, seconds):
    assert settle_time(probes) == seconds


@pytest.mark.parametrize(
    ("status", "detail", "is_open"),
    [
        (503, "error trying to reach service: dial tcp 10.0.0.1:80: connect: connection refused", False),
        (503, "error trying to reach service: dial tcp 10.0.0.1:80: i/o timeout", None),
        (503, "error trying to reach service: Address is not allowed", None),
        (403, 'pods "web:80" is forbidden: User "a" cannot get resource "pods/proxy"', None),
        (429, "Too many requests, please try again later.", None),
        (400, "Client sent an HTTP request to an HTTPS server.", True),
        (404, 'pods "web" not found', None),
        (503, 'error trying to reach service: malformed HTTP response "-ERR"', True),
        (503, "error trying to reach service: EOF", True),
        (404, "<H1>404 Not Found</H1>", True),
    ],
)
def test_only_a_refused_connection_shows_that_a_port_is_closed(status, detail, is_open):
    assert is_open_by(status, detail) is is_open


SKIP = {"pulumi.com/skipAwait": "true"}
LATE = {"initialDelaySeconds": 12, "periodSeconds": 2, "failureThreshold": 2}
UNSEEN_CRASHES = "unseen", "unseen-skipped"
SLOW_START = tcp(8080, periodSeconds=2, failureThreshold=60)
OBJECTS = [
    workload(
        "wrong-port",
        container(HTTPD, readinessProbe=tcp(8080, periodSeconds=1), livenessProbe=tcp(81, **LATE)),
    ),
    workload("right-port", container(HTTPD, ports=PORTS, livenessProbe=tcp(8080, **LATE))),
    workload("slow-start", container(f"sleep 6; {HTTPD}", livenessProbe=SLOW_START)),
    workload("far-off", container(livenessProbe=tcp(81, initialDelaySeconds=3600))),
    workload("dies-late", container("sleep 7; exit 3")),
    workload("unseen", container("sleep 3; exit 3")),
    workload("skipped", container("sleep 3; exit 3"), annotations=SKIP),
    workload("skipped-slow", container(readinessProbe=tcp(81, initialDelaySeconds=3600)), annotations=SKIP),
    workload("unseen-skipped", container("exit 3"), annotations=SKIP),
    workload("unseen-healthy", annotations=SKIP),
    workload("two-ports", container(f"httpd -p 9090; {HTTPD}", ports=PORTS)),
    workload("no-ports", container(HTTPD)),
    to("closed", "two-ports", 81),
    to("open", "two-ports", 9090),
    to("undeclared", "no-ports", 81),
]


@pytest.fixture(scope="module")
def site(live_cluster):
    site = Site(live_cluster, unique("test"))
    live_cluster.create_namespace(site.namespace)
    blind = site.account(("apps", ["deployments", "replicasets"], ["list", "watch"]))
    site.subjects = {obj["metadata"]["name"]: site.create(obj) for obj in OBJECTS}
    for name in (*UNSEEN_CRASHES, "unseen-healthy"):
        site.subjects[name] = replace(site.subjects[name], client=blind)
    # All are verified at once, since each takes its settle time.
    site.verdicts = {
        name: in_background(
            site.verify, subject, settle=None, fail_after=3, timeout=30 if name in UNSEEN_CRASHES else 200
        )
        for name, subject in site.subjects.items()
    }
    yield site
    live_cluster.delete("namespace", site.namespace)


@pytest.mark.slow
@pytest.mark.xdist_group("settling")
class TestWithoutASettleTime:
    @pytest.mark.parametrize(
        ("name", "status", "words"),
        [
            ("wrong-port", "failed", "was killed for failing its liveness probe: dial tcp POD_IP:81"),
            ("right-port", "ready", "1 of 1"),
            ("slow-start", "ready", "1 of 1"),
            ("far-off", "ready", "the liveness probe of container web is first tried after 3600s"),
            ("dies-late", "failed", "exited with 3"),
            ("skipped", "failed", "exited with 3"),
            ("skipped-slow", "progressing", "(skipAwait)"),
            ("unseen-healthy", "unverified", "1 of 1 replicas available; no permission to read its pods"),
            ("closed", "failed", "targets 81, on which its pods refuse connections (they have 8080)"),
            ("open", "ready", "1 ready endpoint"),
            ("undeclared", "unverified", "targets 81, on which its pods refuse connections"),
        ],
    )
    def test_the_verdict(self, site, name, status, words):
        [finding] = site.verdicts[name].result()
        assert (finding.status, words in finding.message) == (status, True), finding
        assert finding.passes() is (status != "failed")

    @pytest.mark.parametrize("name", UNSEEN_CRASHES)
    def test_a_crash_fails_for_an_identity_that_cannot_see_pods(self, site, name):
        [finding] = site.verdicts[name].result()
        assert not finding.passes() and "no permission to read its pods" in str(finding)

    def test_without_the_right_to_connect_a_port_is_a_doubt_that_strict_fails(self, site):
        client = site.account(*((rule.api_groups[0], rule.resources, rule.verbs) for rule in DEFAULT_RULES))
        [finding] = site.verify(replace(site.subjects["closed"], client=client))
        assert "which its pods do not declare" in finding.message
        assert (finding.passes(), finding.passes(strict=True)) == (True, False)

    def test_a_settle_time_that_is_set_stays_in_force(self, site):
        subject = site.create(workload("hurried", container(livenessProbe=tcp(81, initialDelaySeconds=59))))
        eventually(
            lambda: site.cluster.get("deploy", "hurried", site.namespace)["status"].get("readyReplicas")
        )
        site.seen.events.clear()
        assert site.verify(subject, settle=0)[0].status == "ready"
        assert not any("stays up" in found.message for found in site.seen.findings())


@pytest.mark.parametrize(
    ("said", "why"),
    [
        (
            'failed to resolve reference "a.example/denied:1": a.example/denied:1: not found',
            "it does not exist",
        ),
        ("no match for platform in manifest: not found", "it is not built for the node's platform"),
        ("failed to fetch anonymous token: 403 Forbidden", "access is denied, or it does not exist"),
        ("429 Too Many Requests", "the registry's rate limit is reached"),
        ('Back-off pulling image "a.example/authorize:1"', None),
    ],
)
def test_a_failed_pull_is_explained_by_what_the_registry_said(said, why):
    assert why_not_pulled(said) == why
