import pytest


@pytest.fixture
def scheduler():
    """The address of a Dask scheduler, with one worker of two threads in this process."""
    distributed = pytest.importorskip("distributed")
    private = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **private) as cluster:
        yield cluster.scheduler_address
