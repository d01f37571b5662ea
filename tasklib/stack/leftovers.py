"""Names the roles that outlive a removed stack. They give its rights to any later account of its name."""

import shlex

from tasklib.access import roles
from tasklib.access.rbac import KINDS
from tasklib.config.stack import Stack
from tasklib.errors import AccessError, first_few
from tasklib.events import Note, Warn
from tasklib.runtime import Runtime
from tasklib.stack.account import Account

GRANTS = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")


def report_roles_left(stack: Stack, account: Account, runtime: Runtime) -> None:
    """Says which of the stack's roles and bindings are still there, or that this user cannot tell."""
    if not stack.namespace:
        return
    client, mark = account.context.client(), roles.label(stack, stack.namespace)
    plurals = ",".join(KINDS[kind].plural for kind in GRANTS)
    command = shlex.join([*account.kubectl(), "delete", plurals, "--all-namespaces", "--selector", mark])
    hint = f"An administrator removes them with: {command}"
    try:
        left = [
            f"{kind}/{found['metadata']['name']}"
            for kind in GRANTS
            for found in client.get(KINDS[kind].path(None), {"labelSelector": mark})["items"]
        ]
    except AccessError:
        if stack.service_account:
            runtime.emit(Note(f"Cannot see whether cluster-wide roles of {stack.ref} remain. {hint}"))
        return
    if left:
        runtime.emit(Warn(f"What bootstrap granted stays in the cluster: {first_few(left, 4)}.", hint))
