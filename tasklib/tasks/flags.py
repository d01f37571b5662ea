"""Every argument and flag of the tasks, described once. The default gives the type."""

Default = str | bool | list[str] | None

FLAGS: dict[str, tuple[Default, str]] = {
    "project": (None, "A project in stacks.yaml."),
    "stage": (None, "A stage in stacks.yaml."),
    "json": (False, "Print one JSON document, on failure too; everything else goes to standard error."),
    "verbose": (False, "Stream Pulumi's output as it is, instead of the live view."),
    "replace": ([], "Replace the resources of this selector. Repeatable."),
    "target": ([], "Touch only the resources of this selector. Repeatable."),
    "exclude": ([], "Leave the resources of this selector alone. Repeatable; needs Pulumi 3.158."),
    "target-dependents": (False, "Also touch what depends on the targets."),
    "config": ([], "key=value, for this run only. Repeatable."),
    "refresh": (False, "Read the cluster first, to undo changes made by hand."),
    "preview": (False, "Show a preview first."),
    "plan": (None, "Apply exactly this plan, from pulumi.diff --save-plan."),
    "save-plan": (None, "Save the plan to this file."),
    "exit-code": (False, "Exit 6 if there are changes."),
    "remove": (False, "Also remove the stack, its stack file, and what `bootstrap: auto` made."),
    "verify": (True, "Check readiness afterwards."),
    "fail-fast": (True, "Stop waiting for what keeps failing."),
    "strict": (False, "Fail on what is suspended or shows no sign of health."),
    "timeout": (None, "How long to wait, like 90s or 10m."),
    "settle": (None, "How long a new pod must stay ready."),
    "lock-timeout": (None, "How long to wait for another run's lock."),
    "yes": (False, "Do not ask. A protected stage needs --confirm instead."),
    "confirm": (None, "The stack's qualified name: go ahead on a protected stage without asking."),
    "allow": ([], "Override a guard: cluster, replace, rights or unreachable. Repeatable."),
    "report": (None, "Write a Markdown report to this file."),
    "report-logs": (False, "Include pod logs in reports."),
    "junit": (None, "Write the readiness results to this file as JUnit XML."),
}

STACK = ("project", "stage")
SELECTORS = ("target", "exclude", "target-dependents")
REPORTS = ("report", "report-logs", "junit")
#: What every task that runs Pulumi's engine takes.
ENGINE = ("config", "allow", "lock-timeout", "verbose", *REPORTS, "json")
