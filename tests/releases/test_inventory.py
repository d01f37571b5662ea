"""What a release has deployed, and how that compares with a preview."""

import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from support.facts import preview_of, recorded, step, urn

from tasklib.pulumi.state import SECRET_KEY, SECRET_SIGNATURE
from tasklib.releases.inventory import Ingredients, Inventory, as_before, key_of, take_inventory
from tasklib.releases.record import DEPLOYED, Entry, Record

SOURCE = Ingredients("salt", "files", "code", "config", {}, "/repo")
SECRET = {SECRET_KEY: SECRET_SIGNATURE, "ciphertext": "[secret]"}
UNKNOWN_YET = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"


def page(text="one", name="page"):
    made = recorded(name, spec={"text": text})
    return made | {"urn": urn(made["type"], "page")}


def workload(name="web", **spec):
    return recorded(name, "Deployment", api_version="apps/v1", spec=spec)


def changes_of(*resources):
    return preview_of(*(step("update", resource, resource) for resource in resources))


def inventory(*resources, **source):
    return take_inventory(changes_of(*resources), SOURCE._replace(**source))


def test_generated_names_and_the_checkouts_place_make_no_difference():
    def program(name, folder):
        return inventory(page(name=name), workload(reads=name, chart=f"{folder}/chart"), folder=folder)

    assert program("page-0123abcd", "/repo") == program("page-89abcdef", "/tmp/checkout")


def test_a_tag_that_looks_like_a_generated_name_does():
    assert inventory(workload(image="web-0123abcd")) != inventory(workload(image="web-89abcdef"))


def test_differences_are_named_unless_a_value_is_not_known_yet():
    release = inventory(page(), workload(image="1"), workload("worker", address="a"))
    found = inventory(workload(image="2"), workload("worker", address=UNKNOWN_YET), workload("new"))
    assert release.compare(found) == tuple(
        [key_of(made["urn"])] for made in (page(), workload("new"), workload())
    )


def test_nothing_can_be_guessed_without_the_salt():
    shown = SECRET | {"plaintext": '"hunter2"'}
    assert inventory(workload(password=shown)) == inventory(workload(password=SECRET))
    salted = [inventory(workload(password="plain"), salt=salt, secrets={"key": "c"}) for salt in "ab"]
    assert not {*salted[0].resources.values(), *salted[0].secrets.values()} & {
        *salted[1].resources.values(),
        *salted[1].secrets.values(),
    }


def test_hidden_inputs_are_the_same_only_if_their_source_is():
    hidden = workload(containers=SECRET)
    assert inventory(hidden).contents != inventory(hidden, files="other").contents
    assert inventory(hidden).compare(inventory(hidden, files="other")) == ([], [], [])
    assert inventory(page()).contents == inventory(page(), files="other", config="other").contents


GOOD = page(), workload(image="1", reads="page"), workload("worker", image="1")
BAD = page("two"), workload(image="2", reads="page"), workload("worker", image="2")


@pytest.mark.parametrize(
    ("planned", "failing", "is_refused"),
    [
        (BAD, [], True),
        ((*BAD, recorded("later")), [], True),
        ((page("mended"), *BAD[1:]), [], False),
        ((BAD[0], workload(image="3", reads="page"), BAD[2]), [], False),
        ((*BAD[:2], workload("worker", image="3")), [BAD[1]], True),
        (BAD, [BAD[0]], True),
        (GOOD, [], False),
    ],
)
def test_what_was_taken_away_stays_away_but_a_fix_passes(planned, failing, is_refused):
    bad = replace(inventory(*BAD), failing=[key_of(resource["urn"]) for resource in failing])
    taken_away = bad.without(inventory(*GOOD), changes_of(*GOOD))
    assert bool(taken_away.list_returning(inventory(*planned), changes_of(*planned))) is is_refused


def test_a_deletion_stays_away_too():
    good, bad = inventory(page(), workload()), inventory(workload())
    taken_away = bad.without(good, preview_of(step("create", None, page())))
    assert taken_away.list_returning(bad, preview_of(step("delete", page(), None))) == [key_of(page()["urn"])]
    assert taken_away.list_returning(inventory(page("two"), workload()), changes_of(page("two"))) == []


@pytest.mark.parametrize(("script", "is_refused"), [("broken", True), ("mended", False)])
def test_a_mended_migration_passes_with_the_workload_that_it_held_up(script, is_refused):
    def program(image, script):
        job = recorded("migrate", "Job", api_version="batch/v1", spec={"image": image})
        return job, page(script), workload(image=image)

    good, bad, planned = program("1", "old"), program("2", "broken"), program("2", script)
    failed = replace(inventory(*bad), failing=[key_of(bad[0]["urn"])])
    taken_away = failed.without(inventory(*good), changes_of(*good))
    assert bool(taken_away.list_returning(inventory(*planned), changes_of(*planned))) is is_refused


def test_what_ran_before_is_known_from_the_changes_alone():
    changes = preview_of(step("update", page("two"), page()), step("create", None, workload()))
    assert take_inventory(as_before(changes), SOURCE) == inventory(page("two"))


@pytest.mark.parametrize(("later", "is_refused"), [({"files": "a README"}, True), ({"code": "a fix"}, False)])
@pytest.mark.parametrize(("deployed", "planned"), [(SECRET, SECRET), ("sha256:bad", UNKNOWN_YET)])
def test_inputs_that_cannot_be_seen_stay_away_until_the_code_changes(deployed, planned, later, is_refused):
    good, again = workload(containers=planned), workload(containers=planned)
    bad = inventory(workload(containers=deployed))
    taken_away = bad.without(inventory(good, code="good"), changes_of(good))
    assert bool(taken_away.list_returning(inventory(again, **later), changes_of(again))) is is_refused


def test_a_workload_with_a_secret_that_never_changed_does_not_let_the_rest_come_back():
    def program(image, code):
        return inventory(workload(image=image), workload("worker", containers=SECRET), code=code)

    taken_away = program("2", "bad").without(program("1", "good"), changes_of(workload()))
    assert taken_away.list_returning(program("2", "later"), changes_of(workload()))


def test_the_record_has_room_for_five_ready_releases_of_2000_resources_among_failures():
    chance, record = random.Random(0), Record()
    names = [
        f"kubernetes:helm.sh/v4:Chart$kubernetes:apps/v1:Deployment::{chance.randbytes(20).hex()}"
        for _ in range(2000)
    ]
    for number in range(20):
        verdict = "ready" if number < 8 else "failed"
        entry = Entry(
            id=str(number),
            time=datetime.now(UTC),
            by="",
            commit=None,
            dirty=False,
            version=None,
            config="",
            verdict=verdict,
        )
        deployed = Inventory({name: chance.randbytes(10).hex() for name in names})
        record = record.with_run(entry, None, changed=True).with_inventories({DEPLOYED + entry.id: deployed})

    assert all(len(record.read_inventory(str(number)).resources) == 2000 for number in range(3, 8))
    assert sum(map(len, record.inventories.values())) + len(record.model_dump_json()) < 2**20


@pytest.mark.parametrize("packed", [None, "", "not base64!", "AAAA", "eJyLjgUAARUAuQ=="])
def test_a_damaged_inventory_is_none(packed):
    assert Inventory.unpack(packed) is None
