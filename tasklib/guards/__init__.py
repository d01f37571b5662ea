"""The guards keep a run from doing what nobody meant. They only object, and `review.py` decides."""

from tasklib.guards import (
    backend,
    claims,
    cluster,
    data,
    downtime,
    keep,
    legacy,
    pending,
    replacement,
    revision,
    rights,
    rollback,
    takeover,
    unreachable,
)

#: They are asked in this order. Those that need no request come first, so that no credential is sent to a
#: server that is refused.
GUARDS = (
    backend.GUARD,
    backend.NAME,
    cluster.PIN,
    cluster.IMPORTS,
    unreachable.GUARD,
    cluster.UNMANAGED,
    legacy.GUARD,
    cluster.OBJECTS,
    backend.RECORD,
    pending.IDLE,
    pending.GUARD,
    keep.SELECTORS,
    backend.FILE,
    revision.SOURCE,
    revision.PROMOTION,
    rights.DEPLOYED,
    cluster.AMBIENT,
    revision.RUNNING,
    revision.UNSAVED,
    revision.REJECTED,
    revision.VERSION,
    rollback.GUARD,
    rollback.NEEDLESS,
    pending.HELM,
    keep.UNSEEN,
    replacement.CONTAINER,
    legacy.STRANDED,
    replacement.GUARD,
    takeover.GUARD,
    keep.GUARD,
    data.GUARD,
    claims.GUARD,
    downtime.GUARD,
    rights.PLANNED,
)
#: These serve the tasks that use the cluster without Pulumi's engine.
CLUSTER_GUARDS = (cluster.PIN, cluster.OBJECTS)
