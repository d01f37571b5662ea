from tasklib.report.plain import ProgressRows

WEB = " ~  kubernetes:apps/v1:Deployment web"
PRINTED = [
    (True, "Updating (dev):"),
    (False, "@ updating...."),
    (False, "..."),
    (True, f"{WEB} updating (0s) [diff: ~spec]"),
    (
        False,
        f"{WEB} updating (1s) [diff: ~spec]; Waiting for app ReplicaSet to be available (0/1 Pods available)",
    ),
    (True, f"{WEB} updating (2s) [diff: ~spec]; warning: [Pod a]: exited with 3"),
    (False, f"{WEB} updating (9s) [diff: ~spec]; warning: [Pod a]: exited with 3"),
    (True, f"{WEB} updated (12s) [diff: ~spec]"),
    (True, f"{WEB} **updating failed** [diff: ~spec]; 1 error"),
    (True, "    error: said twice"),
    (True, "    error: said twice"),
]


def test_a_log_shows_each_step_and_each_warning_once():
    rows = ProgressRows(shows_steps=True)
    assert [(rows.is_news(line), line) for _, line in PRINTED] == PRINTED
