"""What the `data` guard refuses, names and lets pass, on plain data."""

import copy
from dataclasses import dataclass, field, replace

import pytest
from support.facts import (
    DEFAULT,
    NAMESPACE,
    PlainCluster,
    facts_of,
    objections,
    preview_of,
    provider,
    recorded,
    step,
    urn,
)

from tasklib.deploy.selection import select_objects
from tasklib.deploy.verify import is_ignored
from tasklib.guards import GUARDS, downtime
from tasklib.guards.data import holds_data
from tasklib.guards.interface import DEPLOY, DESTROY, PREVIEW, REFRESH
from tasklib.guards.keep import UNSEEN
from tasklib.kube.objects import LiveObject
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.state import RELEASE_TYPE

CLAIM = "PersistentVolumeClaim"
DATA_GUARDS = [each for each in GUARDS if each.name == "data"]
OURS, THEIRS = "pulumi-kubernetes-1", "pulumi-kubernetes-2"
BOUND = {"pv.kubernetes.io/bind-completed": "yes"}
OF_HELM = {"meta.helm.sh/release-name": "db"}
REFUSED, NAMED, SILENT = "refused", "named", "silent"


@dataclass
class Holding(PlainCluster):
    """Has every object that is not `absent`, unless `live` describes it. `contents` are by holder's name."""

    live: dict = field(default_factory=dict)
    contents: dict = field(default_factory=dict)
    may_list: bool = True

    def find(self, objects):
        usual = {each.name: live(each.kind, each.name, annotations=BOUND | OF_HELM) for each in objects}
        return {each: (usual | self.live | dict.fromkeys(self.absent))[each.name] for each in objects}

    def list_contents(self, holder):
        return self.contents.get(holder.name, []), self.may_list


def live(kind, name, managers=None, **metadata):
    """`managers` gives each manager's one field."""
    entries = [{"manager": each, "fieldsV1": {f"f:{key}": {}}} for each, key in (managers or {}).items()]
    return LiveObject(kind, {"name": name, "namespace": NAMESPACE, "managedFields": entries, **metadata})


def generated(resource):
    resource = copy.deepcopy(resource)
    resource["inputs"]["metadata"]["annotations"] = {"pulumi.com/autonamed": "true"}
    return resource


def called(name, resource, **more):
    return resource | {"urn": urn(resource["type"], name), **more}


def under(parent, resource, name=None):
    token = f"{parent['urn'].split('::')[2]}${resource['type']}"
    return resource | {"urn": urn(token, name or resource["urn"].split("::")[3]), "parent": parent["urn"]}


def component(name, token="acme:index:Site"):
    return {"urn": urn(token, name), "type": token}


def release(name, helm_name, **names):
    inputs = {"name": helm_name, "namespace": NAMESPACE, "chart": "db"}
    listed = {f"{kind}/v1": [f"{NAMESPACE}/{each}"] for kind, each in names.items()}
    known = {"urn": urn(RELEASE_TYPE, name), "type": RELEASE_TYPE, "inputs": inputs}
    return recorded(helm_name) | known | {"outputs": {"resourceNames": listed}}


def swap(old, new):
    """The steps of a program that has the one resource in place of the other."""
    return [step("create", None, new | {"id": "", "outputs": {}}), step("delete", old)]


def replacing(old, new=None, *, first=True, **more):
    making = [step(op, old, new or old, **more) for op in ("create-replacement", "replace")]
    return [step("delete-replaced", old), *making] if first else [*making, step("delete-replaced", old)]


def in_manifest(annotations):
    body = {"metadata": {"annotations": annotations}}
    return [DeployedObject("", "", "v1", CLAIM, "disk", NAMESPACE, recorded=body, in_release=True)]


def judge(resources, steps, cluster=None, **fields):
    """With no steps, the run is a whole destroy."""
    facts = facts_of(*resources, cluster=cluster or Holding(), **fields)
    if steps is None:
        facts = replace(facts, intent=DESTROY)
        steps = [step("delete", resource) for resource in facts.state.resources]
    facts = replace(facts, changes=preview_of(*steps))
    found = [objection for guard in DATA_GUARDS for objection in guard.check(facts)]
    verdict = REFUSED if any(each.stops != "no run" for each in found) else NAMED if found else SILENT
    return verdict, "\n".join(f"{each.message}\n{each.advice}" for each in found)


PAGE, DISK = recorded("page"), recorded("disk", CLAIM, spec={"size": 1})
PAGE["outputs"]["__fieldManager"] = OURS
UNNAMED, WEB = generated(DISK), recorded("site", "Deployment", api_version="apps/v1")
SPACE, FAR = recorded(NAMESPACE, "Namespace", None), provider("far", kubeconfig="far.yaml")
NEAR = provider("near", **DEFAULT["inputs"])
SET = recorded("set", "StatefulSet", api_version="apps/v1")
CRD = recorded(
    "dbs.acme.io",
    "CustomResourceDefinition",
    None,
    api_version="apiextensions.k8s.io/v1",
    spec={"group": "acme.io", "names": {"kind": "Db"}},
)
DB = recorded("one", "Db", api_version="acme.io/v1")
HELM = release("db", "db-0123abcd", PersistentVolumeClaim="disk")
BUCKET = {
    "urn": urn("aws:s3/bucket:Bucket", "files"),
    "type": "aws:s3/bucket:Bucket",
    "custom": True,
    "id": "f",
}
WITH_DISK = Holding(contents={name: [live(CLAIM, "disk")] for name in (NAMESPACE, "set", "one")})
WITH_THEIRS = Holding(contents={NAMESPACE: [live("Secret", "theirs", {THEIRS: "data"})]})
BOOTSTRAPPED = {NAMESPACE: live("Namespace", NAMESPACE, {"python": "labels"})}
KEEP = {"helm.sh/resource-policy": "keep"}
MARKS = {
    "manager": "kubectl",
    "fieldsV1": {"f:metadata": {"f:annotations": {"f:helm.sh/resource-policy": {}}}},
}
KEPT_BY_HAND = live(CLAIM, "disk", annotations=OF_HELM | KEEP, managedFields=[MARKS])
OF_OURS = {
    "meta.helm.sh/release-name": HELM["id"].rpartition("/")[2],
    "meta.helm.sh/release-namespace": NAMESPACE,
}
WITH_DROPPED = Holding(contents={NAMESPACE: [live(CLAIM, "dropped", {"helm": "spec"}, annotations=OF_OURS)]})
WITH_DB = Holding(contents={"dbs.acme.io": [live("Db", "one", {OURS: "spec"})]})


@pytest.mark.parametrize(
    ("resources", "steps", "cluster", "verdict", "words"),
    [
        # Under a fixed name, a move takes any object away.
        ([PAGE], swap(PAGE, called("new", PAGE)), None, REFUSED, f'aliases=["{PAGE["urn"]}"]'),
        ([PAGE], swap(PAGE, called("new", PAGE)), Holding(absent=("page",)), SILENT, ""),
        ([PAGE], swap(PAGE, called("new", PAGE)), PlainCluster(), REFUSED, "ConfigMap/page"),
        ([PAGE | {"retainOnDelete": True}], swap(PAGE, called("new", PAGE)), None, SILENT, ""),
        ([PAGE], swap(PAGE, recorded("other")), None, SILENT, ""),
        ([PAGE], swap(PAGE, called("new", recorded("page", namespace="other"))), None, SILENT, ""),
        (
            [PAGE],
            [step("create", None, FAR), *swap(PAGE, called("new", recorded("page", by=FAR)))],
            None,
            SILENT,
            "",
        ),
        (
            [PAGE],
            [step("create", None, NEAR), *swap(PAGE, called("new", recorded("page", by=NEAR)))],
            None,
            REFUSED,
            "aliases",
        ),
        ([DB], swap(DB, recorded("one", "Db", api_version="acme.io/v2")), None, REFUSED, "aliases"),
        (
            [PAGE, called("twin", PAGE)],
            [step("same", called("twin", PAGE), called("twin", PAGE)), step("delete", PAGE)],
            None,
            REFUSED,
            "state delete",
        ),
        ([PAGE], replacing(PAGE, first=False), None, REFUSED, "delete_before_replace"),
        ([WEB], replacing(WEB), None, SILENT, ""),
        (
            [generated(WEB)],
            swap(generated(WEB), generated(recorded("new", "Deployment", api_version="apps/v1"))),
            None,
            SILENT,
            "",
        ),
        # Data goes only on request.
        (
            [UNNAMED],
            swap(UNNAMED, generated(recorded("new", CLAIM, spec={"size": 1}))),
            None,
            REFUSED,
            "aliases",
        ),
        (
            [DISK],
            swap(DISK, recorded("new", CLAIM, spec={"size": 1})),
            None,
            REFUSED,
            "Keep web/disk as the name",
        ),
        ([DISK], swap(DISK, recorded("unrelated", CLAIM, spec={"size": 2})), None, REFUSED, f"{CLAIM}/disk"),
        ([DISK], replacing(DISK, diffs=["spec"]), None, REFUSED, "--replace urn:"),
        ([DISK], replacing(DISK, keys=["id"]), None, REFUSED, f"{CLAIM}/disk"),
        (
            [DISK | {"initErrors": ["unbound"]}],
            replacing(DISK),
            Holding(live={"disk": live(CLAIM, "disk")}),
            SILENT,
            "",
        ),
        ([DISK | {"initErrors": ["interrupted"]}], replacing(DISK), None, REFUSED, "is replaced"),
        ([DISK], [step("delete", DISK)], None, REFUSED, f"{CLAIM}/disk"),
        ([DISK, PAGE], None, None, NAMED, f"{CLAIM}/disk"),
        ([DISK | {"external": True}, PAGE], None, None, SILENT, ""),
        ([SET], replacing(SET), WITH_DISK, REFUSED, f"{CLAIM}/disk"),
        ([SET], replacing(SET), None, SILENT, ""),
        ([DB], replacing(DB), WITH_DISK, REFUSED, f"{CLAIM}/disk"),
        # Namespaces and CRDs count for what they hold.
        ([SPACE], swap(SPACE, recorded("new", "Namespace", None)), WITH_DISK, REFUSED, f"{CLAIM}/disk"),
        ([SPACE], swap(SPACE, recorded("new", "Namespace", None)), Holding(absent=("new",)), SILENT, ""),
        (
            [SPACE],
            swap(SPACE, recorded("new", "Namespace", None)),
            Holding(may_list=False),
            REFUSED,
            "may not list",
        ),
        (
            [SPACE, PAGE],
            [step("same", PAGE, PAGE), step("delete", SPACE)],
            None,
            REFUSED,
            "takes with it ConfigMap/page",
        ),
        ([SPACE, PAGE], [step("delete", PAGE), step("delete", SPACE)], None, SILENT, ""),
        ([SPACE], None, Holding(may_list=False), NAMED, "may not list"),
        (
            [SPACE],
            None,
            Holding(contents={NAMESPACE: [live("Secret", "typed", {"kubectl": "data"})]}),
            NAMED,
            "Secret/typed",
        ),
        ([CRD, DB], replacing(CRD), WITH_DB, REFUSED, "Db/one"),
        ([CRD], replacing(CRD), None, SILENT, ""),
        ([CRD, DB], [step("same", DB, DB), step("delete", CRD)], WITH_DB, REFUSED, "Db/one"),
        ([CRD, DB], None, WITH_DB, NAMED, "Db/one"),
        # Another stack's objects do not go even on request.
        ([SPACE], None, WITH_THEIRS, REFUSED, "Secret/theirs"),
        ([SPACE], [step("delete", SPACE)], WITH_THEIRS, REFUSED, "Secret/theirs"),
        ([SPACE, recorded("theirs", "Secret", external=True)], None, WITH_THEIRS, REFUSED, "Secret/theirs"),
        ([SPACE, recorded("theirs", "Secret")], None, WITH_THEIRS, SILENT, ""),
        ([CRD], None, WITH_DB, REFUSED, "Db/one"),
        (
            [PAGE],
            None,
            Holding(live={"page": live("ConfigMap", "page", {OURS: "data", THEIRS: "data"})}),
            REFUSED,
            "alone",
        ),
        (
            [PAGE],
            None,
            Holding(live={"page": live("ConfigMap", "page", {OURS: "data", THEIRS: "patched"})}),
            SILENT,
            "",
        ),
        (
            [],
            [step("create", None, PAGE)],
            Holding(live={"page": live("ConfigMap", "page", {THEIRS: "data"})}),
            REFUSED,
            "already manages",
        ),
        ([], [step("create", None, PAGE)], Holding(absent=("page",)), SILENT, ""),
        ([], [step("create", None, SPACE)], None, NAMED, "already manages"),
        ([], [step("create", None, SPACE)], Holding(live=BOOTSTRAPPED), SILENT, ""),
        (
            [],
            [step("create", None, SPACE)],
            replace(WITH_THEIRS, live=BOOTSTRAPPED),
            NAMED,
            "already manages",
        ),
        # A Helm release counts for its objects.
        (
            [HELM],
            swap(HELM, release("new", "new-0123abcd")),
            None,
            REFUSED,
            "Give Release/new the option aliases",
        ),
        ([HELM], replacing(HELM, release("db", "other"), first=False), None, REFUSED, f"{CLAIM}/disk"),
        ([HELM], None, None, NAMED, f"{CLAIM}/disk, with Release/db"),
        ([HELM], None, Holding(live={"disk": KEPT_BY_HAND}), NAMED, f"{CLAIM}/disk"),
        ([HELM], swap(HELM, DISK), None, REFUSED, "retain_on_delete"),
        ([HELM], swap(HELM, recorded("disk", CLAIM, "other")), None, REFUSED, f"{CLAIM}/disk"),
        ([HELM], swap(HELM, recorded("disk", CLAIM, by=FAR)), None, REFUSED, f"{CLAIM}/disk"),
        ([SPACE, HELM], None, WITH_DROPPED, NAMED, f"{CLAIM}/dropped"),
        ([SPACE], None, WITH_DROPPED, REFUSED, f"{CLAIM}/dropped"),
        ([HELM], None, Holding(manifest=in_manifest(KEEP)), SILENT, ""),
        ([HELM], None, Holding(manifest=in_manifest({})), NAMED, f"{CLAIM}/disk"),
        # It was restored by hand, so it lacks Helm's annotations.
        (
            [HELM],
            replacing(HELM),
            Holding(live={"disk": live(CLAIM, "disk")}, manifest=in_manifest({})),
            REFUSED,
            f"{CLAIM}/disk",
        ),
        # Pulumi's own way to force a replacement deletes last, and so deletes the new object.
        ([PAGE], replacing(PAGE, first=False, keys=["id"]), None, REFUSED, "--replace urn:"),
        (
            [PAGE],
            replacing(PAGE),
            Holding(live={"page": live("ConfigMap", "page", {OURS: "data", THEIRS: "data"})}),
            REFUSED,
            "not this stack's alone",
        ),
        (
            [release("db", "db-0123abcd", Service="db")],
            swap(HELM, release("new", "new-0123abcd")),
            None,
            SILENT,
            "",
        ),
        (
            [release("db", "db", Service="db")],
            swap(release("db", "db"), release("new", "db")),
            None,
            REFUSED,
            "Service/db",
        ),
        # A ConfigMap that is deleted first only takes its users down.
        (
            [generated(PAGE)],
            replacing(
                generated(PAGE),
                generated(recorded("page-2")) | {"urn": PAGE["urn"]},
                first=False,
                diffs=["data"],
            ),
            None,
            SILENT,
            "",
        ),
    ],
)
def test_verdicts(resources, steps, cluster, verdict, words):
    found, text = judge(resources, steps, cluster)
    assert (found, words in text) == (verdict, True), text


@pytest.mark.parametrize(
    ("managers", "cluster", "verdict"),
    [
        ({}, Holding(), NAMED),
        ({"before-first-apply": "spec"}, Holding(), NAMED),
        ({THEIRS: "labels"}, Holding(), NAMED),
        ({"before-first-apply": "spec", "a-controller": "labels"}, Holding(), SILENT),
        ({"kubectl-create": "labels"}, Holding(), SILENT),
        ({"kubectl-create": "labels"}, WITH_THEIRS, NAMED),
    ],
)
def test_whose_a_namespace_is_that_the_update_would_create(managers, cluster, verdict):
    cluster = replace(cluster, live={NAMESPACE: live("Namespace", NAMESPACE, managers)})
    assert judge([PAGE], [step("create", None, SPACE)], cluster)[0] == verdict


def test_selectors_and_the_other_stacks_of_a_run_are_taken_into_account():
    assert judge([DISK], replacing(DISK), replacing=[DISK["urn"]])[0] == REFUSED
    assert judge([PAGE], replacing(PAGE, first=False, keys=["id"]), replacing=[PAGE["urn"]])[0] == SILENT
    assert judge([SPACE], None, WITH_THEIRS, destroyed_too={("Secret", NAMESPACE, "theirs")})[0] == SILENT


@pytest.mark.parametrize(
    ("child", "renamed", "holder"), [("a-disk", "b-disk", "Site/b"), ("disk", "other", f"{CLAIM}/other")]
)
def test_the_alias_is_the_components_only_if_the_child_would_inherit_it(child, renamed, holder):
    old, new = component("a"), component("b")
    before, after = under(old, DISK, child), under(new, DISK, renamed)
    assert f"Give {holder} the option" in judge([old, before], [*swap(old, new), *swap(before, after)])[1]


def test_an_object_that_moves_into_a_yaml_file_gets_its_alias_through_a_transform():
    file = component("all", "kubernetes:yaml/v2:ConfigFile")
    text = judge([DISK], [step("create", None, file), *swap(DISK, under(file, DISK, "all:web/disk"))])[1]
    assert f'aliases=["{DISK["urn"]}"], through a transform on ConfigFile/all' in text


SITE = component("site")


@pytest.mark.parametrize(
    ("keep", "resources", "steps", "verdict"),
    [
        ("files", [BUCKET], None, REFUSED),
        ("'aws:s3/bucket:Bucket'", [BUCKET], [step("delete", BUCKET)], REFUSED),
        ("files", [BUCKET], replacing(BUCKET, first=False, keys=["id"]), REFUSED),
        ("files", [BUCKET], [step("update", BUCKET, BUCKET)], SILENT),
        ("files", [BUCKET | {"retainOnDelete": True}], None, SILENT),
        ("files", [BUCKET, PAGE], [step("delete", PAGE)], SILENT),
        ("site", [SITE, under(SITE, BUCKET)], None, REFUSED),
        ("'pvc/*'", [HELM], None, REFUSED),
        ("'pvc/*'", [PAGE], None, SILENT),
        ("page", [SPACE, PAGE | {"retainOnDelete": True}], None, REFUSED),
        ("one", [CRD, DB], replacing(CRD, keys=["id"]), REFUSED),
        ("flies", [BUCKET], None, NAMED),
    ],
)
def test_keep(keep, resources, steps, verdict):
    assert judge(resources, steps, stack=f"keep: [{keep}]")[0] == verdict


@pytest.mark.parametrize("holder", [SPACE, SET, DB])
def test_keep_covers_a_claim_that_state_does_not_have(holder):
    verdicts = [judge([holder], None, WITH_DISK, stack=f"keep: ['{each}/*']")[0] for each in ("pvc", "svc")]
    assert verdicts == [REFUSED, NAMED]


@pytest.mark.parametrize("selector", ["kubernetes:core/v1:Service", "kubernetes:v1:Service", "svc/db"])
@pytest.mark.parametrize("held", [release("site", "site", Service="db"), recorded("db", "Service")])
def test_a_selector_means_the_same_in_every_setting(selector, held):
    facts = facts_of(held, stack=f"ignore: ['{selector}']")
    assert judge([held], None, stack=f"keep: ['{selector}']")[0] == REFUSED
    assert is_ignored(facts.target.stack, *facts.objects)
    assert select_objects(facts.state, facts.objects, selector) == facts.objects


@pytest.mark.parametrize(
    ("held", "cluster", "expected"),
    [
        *((each, Holding(), True) for each in (DISK, SPACE)),
        *((each, Holding(), False) for each in (PAGE, SET, CRD, DB)),
        (SET, WITH_DISK, True),
        (CRD, WITH_DB, True),
        (CRD, Holding(may_list=False), True),
    ],
)
def test_what_an_upgrade_must_spare(held, cluster, expected):
    assert holds_data(cluster, *facts_of(held).objects) is expected


@pytest.mark.parametrize(
    ("resources", "fields", "at_stake"),
    [
        ([PAGE, WEB, BUCKET, SET, DB, CRD, SPACE], {}, None),
        ([release("db", "db-0123abcd", Service="db")], {}, None),
        ([UNNAMED], {}, f"{CLAIM}/disk"),
        ([HELM], {}, f"{CLAIM}/disk"),
        ([DISK], {"intent": DESTROY}, f"{CLAIM}/disk"),
        ([SPACE], {"cluster": WITH_DISK}, "Namespace/web"),
        ([SPACE], {"cluster": Holding(may_list=False)}, "Namespace/web"),
        ([SPACE], {"cluster": WITH_THEIRS}, None),
        ([DB], {"cluster": WITH_DISK}, "Db/one"),
        ([CRD], {"cluster": WITH_DB}, "dbs.acme.io"),
        (
            [recorded("set", "StatefulSet", api_version="apps/v1", spec={"volumeClaimTemplates": [{}]})],
            {},
            "StatefulSet/set",
        ),
        ([BUCKET], {"stack": "keep: [files]"}, "Bucket/files"),
        ([DISK | {"retainOnDelete": True}], {}, None),
        ([DISK], {"changes": preview_of()}, None),
        ([DISK], {"intent": PREVIEW}, None),
        ([DISK], {"intent": REFRESH}, None),
    ],
)
def test_a_run_without_a_preview_is_refused_only_if_there_is_something_to_lose(resources, fields, at_stake):
    said = objections(UNSEEN, facts_of(*resources, **fields))
    assert [at_stake in message for message in said] == [True] * bool(at_stake)


def test_a_rollback_deletes_no_data():
    rolling_back, steps = replace(DEPLOY, rolls_back=True), [step("same", PAGE, PAGE), step("delete", DISK)]

    assert judge([PAGE, DISK], steps, intent=rolling_back)[0] == REFUSED
    assert (
        judge([PAGE, DISK], [step("delete", PAGE), step("same", DISK, DISK)], intent=rolling_back)[0]
        == SILENT
    )


def stateful(name, template="data"):
    return recorded(
        name,
        "StatefulSet",
        api_version="apps/v1",
        spec={"volumeClaimTemplates": [{"metadata": {"name": template}}]},
    )


def mounting(*claims):
    volumes = [{"persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    return recorded(
        "site", "Deployment", api_version="apps/v1", spec={"template": {"spec": {"volumes": volumes}}}
    )


def moving(before, after, *created):
    return [step("update", before, after), *(step("create", None, claim) for claim in created)]


FRESH, CLONE = recorded("fresh", CLAIM), recorded("fresh", CLAIM, spec={"dataSource": {"name": "disk"}})
NEW_CLAIMS = ("data-db-2-0", "other-db-0", "fresh")


@pytest.mark.parametrize(
    ("resource", "steps", "bound", "verdict"),
    [
        (
            generated(stateful("db")),
            replacing(generated(stateful("db")), called("db", generated(stateful("db-2"))), first=False),
            True,
            REFUSED,
        ),
        (stateful("db"), replacing(stateful("db"), stateful("db", "other")), True, REFUSED),
        (stateful("db"), replacing(stateful("db"), stateful("db", "other")), False, SILENT),
        (stateful("db"), replacing(stateful("db")), True, SILENT),
        (mounting("disk"), moving(mounting("disk"), mounting("fresh"), FRESH), True, REFUSED),
        (mounting("disk"), moving(mounting("disk"), mounting("fresh"), CLONE), True, SILENT),
        (mounting("disk"), moving(mounting("disk"), mounting("restored")), True, SILENT),
        (mounting("disk"), moving(mounting("disk"), mounting("disk", "fresh"), FRESH), True, SILENT),
        (mounting("disk"), moving(mounting("disk"), mounting()), True, SILENT),
    ],
)
def test_a_workload_must_come_back_with_its_data(resource, steps, bound, verdict):
    unbound = {} if bound else {"data-db-0": live(CLAIM, "data-db-0")}
    assert judge([resource], steps, Holding(absent=NEW_CLAIMS, live=unbound))[0] == verdict


USER = WEB | {"dependencies": [PAGE["urn"]]}


@pytest.mark.parametrize(
    ("resources", "steps", "words"),
    [
        ([PAGE, USER], [*replacing(USER), *replacing(PAGE, diffs=["data"])], "enableConfigMapMutable"),
        ([PAGE, USER], [*replacing(USER), *replacing(PAGE, diffs=["immutable"])], "Take the change back"),
        ([PAGE, USER], replacing(PAGE, diffs=["data"]), None),
        ([PAGE, USER], replacing(USER), None),
        ([PAGE, USER], [step("update", USER, USER), *replacing(PAGE, first=False)], None),
    ],
)
def test_a_workload_is_not_taken_down_for_what_it_refers_to(resources, steps, words):
    found = list(downtime.check(facts_of(*resources, changes=preview_of(*steps))))
    assert [words in objection.advice and "Deployment/site" in objection.message for objection in found] == [
        True
    ] * bool(words)
