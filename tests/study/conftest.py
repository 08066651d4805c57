import pytest

from depthcast.scoring import statistics


@pytest.fixture(scope="module", autouse=True)
def least_venues():
    """Lets tiny cohorts confirm, and gives the real number."""
    with pytest.MonkeyPatch.context() as patch:
        real = statistics.LEAST_VENUES
        patch.setattr(statistics, "LEAST_VENUES", 1)
        yield real
