"""The guards keep a run from doing what nobody meant. They only object, and `review.py` decides."""

from tasklib.guards import (
    backend,
    cluster,
    data,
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
    revision.SOURCE,
    rights.DEPLOYED,
    revision.RUNNING,
    pending.HELM,
    keep.UNSEEN,
    replacement.CONTAINER,
    legacy.STRANDED,
    replacement.GUARD,
    takeover.GUARD,
    data.DOWNTIME,
    rollback.GUARD,
    keep.GUARD,
    data.GUARD,
    rights.PLANNED,
)
#: These serve the tasks that use the cluster without Pulumi's engine.
CLUSTER_GUARDS = (cluster.PIN, cluster.OBJECTS)
