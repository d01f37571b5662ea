"""Starts whichever daemons are missing, and waits until the cluster works."""

import base64
import random
import socket
import time
from collections.abc import Sequence
from pathlib import Path

import yaml

from tasklib import files
from tasklib.access import contexts, documents
from tasklib.errors import UsageError
from tasklib.events import Step
from tasklib.kube.client import Client
from tasklib.kube.errors import KubeError
from tasklib.runtime import Runtime
from tasklib.sandbox import certificates, toolbox
from tasklib.sandbox.instance import CLIENTS, CORE, DAEMONS, Ports, Sandbox, loopback_url
from tasklib.sandbox.simulation import NODE_NAME, SERVICE_NETWORK
from tasklib.sandbox.toolbox import KUBERNETES

EGRESS_FILE = "egress.yaml"
#: The API server's requests to pods, Services and nodes go to a socket that does not exist. So nothing
#: dials a simulated address, and the socket's name in the error says why.
EGRESS = {
    "apiVersion": "apiserver.k8s.io/v1beta1",
    "kind": "EgressSelectorConfiguration",
    "egressSelections": [
        {
            "name": "cluster",
            "connection": {
                "proxyProtocol": "HTTPConnect",
                "transport": {"uds": {"udsName": "the-sandbox-runs-no-containers"}},
            },
        }
    ],
}

#: These need a kubelet's heartbeats, metrics, disks or a signing key. Without the first, the node stays
#: Ready at no cost.
UNUSED_CONTROLLERS = (
    "node-lifecycle",
    "taint-eviction",
    "ttl",
    "horizontal-pod-autoscaler",
    "persistentvolume-attach-detach",
    "persistentvolume-expander",
    "certificatesigningrequest-signing",
)
CLIENT_FLAGS = ("--kubeconfig=admin.yaml", "--leader-elect=false", "--secure-port=0")
CLIENT_RATE = ("--kube-api-qps=500", "--kube-api-burst=1000")

#: Outgoing connections get higher ports than these, so ours are likely to be free after a reboot.
PORT_RANGE = range(20000, 30000)
#: A daemon that was just killed can give up its lock a moment before its sockets.
PORT_RELEASE = 0.5
START_TIMEOUT = 180.0
POLL = 0.1
START_AFRESH = "`inv sandbox.down` discards the sandbox with its data, and the next run makes a new one."


def boot(box: Sandbox, runtime: Runtime) -> None:
    programs = toolbox.install(KUBERNETES, runtime)
    runtime.emit(Step(f"Starting the sandbox {box.name}"))
    ports = box.ports()
    if ports is None or box.list_to_start() == DAEMONS:
        box.kill(DAEMONS)
        ports = _configure(box)
    client = contexts.select(documents.read([box.kubeconfig]), {}).client()
    _launch(box, CORE, programs, ports)
    _await(client, "/readyz", box, CORE, runtime)
    _launch(box, CLIENTS, programs, ports)
    _await(client, f"/api/v1/nodes/{NODE_NAME}", box, DAEMONS, runtime)
    # No pod can be created before the controllers have made this.
    _await(client, "/api/v1/namespaces/default/serviceaccounts/default", box, DAEMONS, runtime)


def command(name: str, programs: Path, ports: Ports) -> tuple[list[str], dict[str, str]]:
    """Returns the daemon's arguments, and all of the environment that it needs."""
    if name == "node":
        argv, environ = toolbox.python_module("tasklib.sandbox.node")
        return [*argv, "admin.yaml"], environ
    flags = {
        "etcd": _etcd(ports),
        "kube-apiserver": _api_server(ports),
        "kube-controller-manager": _controller_manager(),
        "kube-scheduler": [*CLIENT_FLAGS, *CLIENT_RATE],
    }
    # Before 3.5, etcd starts on Arm only when told to.
    environ = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if name == "etcd" else {}
    return [str(programs / name), *flags[name]], environ


def _etcd(ports: Ports) -> list[str]:
    clients, peers = loopback_url(ports.etcd), loopback_url(ports.etcd_peer)
    tls = (
        "cert-file=pki/etcd.crt",
        "key-file=pki/etcd.key",
        "trusted-ca-file=pki/etcd-ca.crt",
        "client-cert-auth",
    )
    return [
        "--name=sandbox",
        "--data-dir=etcd",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=sandbox={peers}",
        *(f"--{side}{flag}" for side in ("", "peer-") for flag in tls),
        "--election-timeout=500",  # A lone member waits this long before it elects itself.
        "--enable-grpc-gateway=false",
        "--logger=zap",
        "--log-level=error",
    ]


def _api_server(ports: Ports) -> list[str]:
    return [
        f"--etcd-servers={loopback_url(ports.etcd)}",
        "--etcd-cafile=pki/etcd-ca.crt",
        "--etcd-certfile=pki/etcd-client.crt",
        "--etcd-keyfile=pki/etcd-client.key",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # An Endpoints object may not hold a loopback address.
        f"--secure-port={ports.api}",
        "--tls-cert-file=pki/apiserver.crt",
        "--tls-private-key-file=pki/apiserver.key",
        "--client-ca-file=pki/ca.crt",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=pki/tokens.pub",
        "--service-account-signing-key-file=pki/tokens.key",
        f"--service-cluster-ip-range={SERVICE_NETWORK}",
        f"--egress-selector-config-file={EGRESS_FILE}",
        "--disable-admission-plugins=TaintNodesByCondition",  # Only node-lifecycle would lift the taint.
        "--allow-privileged",
        # The cache needs progress reports that etcd 3.4 lacks: a watch on a quiet kind would time out.
        "--watch-cache=false",
        "--enable-priority-and-fairness=false",
        "--profiling=false",
    ]


def _controller_manager() -> list[str]:
    return [
        *CLIENT_FLAGS,
        *CLIENT_RATE,
        "--controllers=*," + ",".join(f"-{name}-controller" for name in UNUSED_CONTROLLERS),
        "--service-account-private-key-file=pki/tokens.key",
        "--root-ca-file=pki/ca.crt",
    ]


def _configure(box: Sandbox) -> Ports:
    if not box.pki.exists():
        certificates.create(box.pki)
    ports = _choose_ports(box.ports())
    box.save_ports(ports)
    files.write_atomically(box.kubeconfig, _admin_kubeconfig(box))
    files.write_atomically(box.path / EGRESS_FILE, yaml.safe_dump(EGRESS))
    return ports


def _admin_kubeconfig(box: Sandbox) -> str:
    def inline(file: str) -> str:
        return base64.b64encode((box.pki / file).read_bytes()).decode()

    cluster = {"server": box.server, "certificate-authority-data": inline("ca.crt")}
    user = {"client-certificate-data": inline("admin.crt"), "client-key-data": inline("admin.key")}
    return documents.render(box.context, cluster, user, None)


def _choose_ports(previous: Ports | None) -> Ports:
    """Keeps each of the previous ports that is still free, and picks new ones for the rest."""
    # With the system's randomness, callers who seed `random` alike still choose different ports.
    candidates = random.SystemRandom().sample(PORT_RANGE, 200)
    spare = (port for port in candidates if port not in (previous or ()) and _is_free(port))
    if previous is None:
        return Ports(next(spare), next(spare), next(spare))
    if not all(map(_is_free, previous)):
        time.sleep(PORT_RELEASE)
    return Ports(*(port if _is_free(port) else next(spare) for port in previous))


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # The daemons set this too.
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def _launch(box: Sandbox, names: Sequence[str], programs: Path, ports: Ports) -> None:
    for name in names:
        if not box.is_alive(name):
            try:
                box.launch(name, *command(name, programs, ports))
            except OSError as error:
                raise UsageError(
                    f"Cannot run the sandbox's {name}: {error}",
                    f"Delete {programs.parent}, and the next run installs it again.",
                ) from error


def _await(client: Client, path: str, box: Sandbox, needed: Sequence[str], runtime: Runtime) -> None:
    deadline = time.monotonic() + START_TIMEOUT
    while True:
        runtime.cancellation.check()
        for name in needed:
            if not box.is_alive(name):
                raise UsageError(
                    f"The sandbox's {name} ended while starting. {box.log_tail(name)}",
                    START_AFRESH,
                )
        try:
            with client.open("GET", path, timeout=2):
                return
        except KubeError as error:
            if time.monotonic() > deadline:
                raise UsageError(
                    f"The sandbox did not start in {START_TIMEOUT:.0f} s. {error.message}",
                    f"Its logs are in {box.logs}. {START_AFRESH}",
                ) from error
        time.sleep(POLL)
