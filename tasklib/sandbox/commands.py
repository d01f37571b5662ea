"""The command line of each daemon. Paths are relative to the sandbox's folder, where they all run."""

from pathlib import Path

from tasklib.sandbox import jobs
from tasklib.sandbox.folder import Ports, loopback_url
from tasklib.sandbox.simulation import SERVICE_NETWORK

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


def command(name: str, programs: Path, ports: Ports) -> tuple[list[str], dict[str, str]]:
    """Returns the daemon's arguments, and all of the environment that it needs."""
    if name == "node":
        argv, environ = jobs.python_module("tasklib.sandbox.node")
        return [*argv, "admin.yaml"], environ
    flags = {
        "etcd": _etcd(ports),
        "kube-apiserver": _api_server(ports),
        "kube-controller-manager": _controller_manager(),
        "kube-scheduler": [*CLIENT_FLAGS, *CLIENT_RATE],
    }
    # Before 3.5, etcd starts on Arm only when told to.
    return [str(programs / name), *flags[name]], {"ETCD_UNSUPPORTED_ARCH": "arm64"} if name == "etcd" else {}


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
