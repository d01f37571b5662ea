from tasklib.deploy.watchdog import with_earlier
from tasklib.events import Finding


def test_a_log_that_helm_has_deleted_since_is_kept():
    earlier = Finding("Release/a", "progressing", "hook exited", urn="a", logs=("why",))
    now = Finding("Release/a", "failed", "hook deleted", urn="a")
    fresh = Finding("Release/a", "failed", "hook exited", urn="a", logs=("newer",))
    assert [(each.message, each.logs) for each in with_earlier([now], [earlier])] == [
        ("hook deleted", ("why",))
    ]
    assert with_earlier([fresh], [earlier]) == [fresh]
    assert [each.logs for each in with_earlier([], [earlier])] == [("why",)]
