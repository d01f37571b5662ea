"""Tells which custom resources are sure to get a status. Their silence means that no controller has looked.

Many kinds, such as a ServiceMonitor, never get one. Waiting for those would never end.
"""

import re

from tasklib.readiness.rules.fields import Fields, at, mapping, number, text
from tasklib.readiness.rules.status_fields import phases

#: These kinds of widely used operators always get a status. Both sides are regular expressions.
#: Name the kinds unless a group has one shape throughout: operators add kinds that only hold settings.
ALWAYS_REPORT = {
    # Delivery and GitOps
    r"argoproj\.io": "AnalysisRun|Application|ApplicationSet|EventBus|Experiment|Rollout|Workflow",
    r"flagger\.app": "Canary",
    r"rollouts\.kruise\.io": "Rollout",
    r"(helm|image|kustomize)\.toolkit\.fluxcd\.io": ".+",
    r"source\.toolkit\.fluxcd\.io": "Bucket|GitRepository|HelmChart|OCIRepository",
    r"operators\.coreos\.com": "ClusterServiceVersion|Subscription",
    r"tekton\.dev": "PipelineRun|TaskRun",
    # Certificates, secrets and identity
    r"cert-manager\.io": ".+",
    r"external-secrets\.io": "(Cluster)?(ExternalSecret|SecretStore)|PushSecret",
    r"bitnami\.com": "SealedSecret",
    r"k8s\.keycloak\.org": "Keycloak",
    # Databases, queues and storage
    r"postgresql\.cnpg\.io": "Backup|Cluster|Database",
    r"acid\.zalan\.do": "postgresql",
    r"k8s\.mariadb\.com": "Backup|Connection|Database|Grant|MariaDB|MaxScale|Restore|SqlJob|User",
    r"(pgv2|ps|psmdb|pxc)\.percona\.com": ".+(Backup|Cluster|MongoDB|MySQL|Restore)",
    r"mongodbcommunity\.mongodb\.com|rabbitmq\.com": ".+",
    r"(agent|apm|beat|elasticsearch|kibana|logstash)\.k8s\.elastic\.co": ".+",
    r"clickhouse(-keeper)?\.altinity\.com": ".+Installation",
    r"kafka\.strimzi\.io": "Kafka(Bridge|Connect|Connector|MirrorMaker2|Topic|User)?",
    r"ceph\.rook\.io": "Ceph(BlockPool|Cluster|Filesystem|ObjectStore)",
    r"snapshot\.storage\.k8s\.io": "VolumeSnapshot",
    r"velero\.io": "Backup|Restore|Schedule",
    # Traffic
    r"gateway\.networking\.k8s\.io": "Gateway|GatewayClass|.+Route",
    r"projectcontour\.io": "ExtensionService|HTTPProxy",
    r"(serving|eventing)\.knative\.dev": "Broker|Service|Trigger",
    # Workloads and scaling
    r"keda\.sh": "ScaledJob|ScaledObject",
    r"monitoring\.coreos\.com": "Alertmanager|Prometheus",
    r"flink\.apache\.org|sparkoperator\.k8s\.io": ".+",
    r"ray\.io": "Ray(Cluster|Job|Service)",
    r"karpenter\.sh": "NodeClaim|NodePool",
    r"(cdi\.)?kubevirt\.io": "DataVolume|VirtualMachine|VirtualMachineInstance",
    # Cloud controllers
    r".+\.services\.k8s\.aws|.+\.cnrm\.cloud\.google\.com": "(?!ServiceMapping$).+",
    r"pkg\.crossplane\.io": "Configuration|Function|Provider",
    r"cluster\.x-k8s\.io": "Cluster|Machine(Deployment|Pool|Set)?",
}
#: A controller that writes one of these lists empty has yet to reach a verdict.
VERDICT_LISTS = ("conditions", "parents", "ancestors")


def is_crossplane(obj: Fields) -> bool:
    """Crossplane's managed and composite resources, in any API group, all end up with a Ready condition."""
    return any(at(obj, "spec", key) is not None for key in ("forProvider", "compositionRef", "crossplane"))


def owes_status(obj: Fields, group: str) -> bool:
    status, kind = mapping(obj, "status"), text(obj, "kind")
    if phases(status) or any(status.get(key) for key in ("state", "status", "conditions")):
        return False
    begun = "observedGeneration" not in status and any(status.get(key) == [] for key in VERDICT_LISTS)
    runs_pods = number(obj, "spec", "replicas") and at(obj, "spec", "template", "spec", "containers")
    known = (
        re.fullmatch(groups, group) and re.fullmatch(kinds, kind) for groups, kinds in ALWAYS_REPORT.items()
    )
    return bool(begun or runs_pods or any(known))
