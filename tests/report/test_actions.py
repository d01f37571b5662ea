"""Each report lists what a run wrote."""


def test_every_report_of_a_failed_run_has_its_actions(repo):
    repo.configure(cluster="none", namespace=None, service_account=None, hooks={"up": {"after": [["false"]]}})

    ran = repo.inv("pulumi.up app dev --json --report report.md", expect=1)

    actions, report = ran.json["actions"], (repo.root / "report.md").read_text()
    assert any("create the stack" in action for action in actions)
    for text in (ran.err, report):
        listed = text.partition("Actions taken")[2]
        assert all(action in listed for action in actions)
