"""Work on a Dask cluster. This module is all that is imported unless a cluster is used."""

from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING

from foldwise.annotations import TableLike
from foldwise.extras import require
from foldwise.table.sources import is_dask_frame

if TYPE_CHECKING:
    from foldwise.cluster.connection import Cluster


def cluster_for(scheduler: object, threads: int, data: TableLike = None) -> AbstractContextManager["Cluster | None"]:
    """Without a scheduler, a Dask data frame goes where Dask would compute it: to the default client, if any."""
    if scheduler is None and is_dask_frame(data):
        with suppress(ValueError):
            scheduler = require("distributed", "dask").default_client()
    if scheduler is None:
        return nullcontext()
    require("distributed", "dask")
    from foldwise.cluster.connection import connected

    return connected(scheduler, threads)
