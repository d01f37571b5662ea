"""The guards keep a run from doing what nobody meant. They only object; `review.py` decides."""

from tasklib.guards import (
    backend,
    cluster,
    data,
    imports,
    keep,
    legacy,
    other_backend,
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
    imports.GUARD,
    unreachable.GUARD,
    cluster.UNMANAGED,
    legacy.GUARD,
    pending.GUARD,
    keep.SELECTORS,
    cluster.OBJECTS,
    other_backend.GUARD,
    revision.GUARD,
    legacy.STRANDED,
    replacement.GUARD,
    takeover.GUARD,
    data.DOWNTIME,
    rollback.GUARD,
    keep.GUARD,
    data.GUARD,
    rights.GUARD,
)
#: These serve the tasks that use the cluster without Pulumi's engine.
CLUSTER_GUARDS = (cluster.PIN, cluster.OBJECTS)
