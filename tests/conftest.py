import os
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from depthcast.cli import main


@pytest.fixture(scope="session")
def real_data():
    """A folder of real captures, which are not part of the repository."""
    folder = Path(os.environ.get("DEPTHCAST_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real captures: set DEPTHCAST_TEST_DATA to their folder")
    return folder


def _own_ledger(tmp_path_factory):
    """Studies enter the user's ledger, which no test may touch or share."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEPTHCAST_LEDGER", str(tmp_path_factory.getbasetemp() / "ledgers" / f"{uuid.uuid4()}.jsonl"))
        yield


module_ledger = pytest.fixture(_own_ledger, scope="module", autouse=True, name="module_ledger")
own_ledger = pytest.fixture(_own_ledger, autouse=True, name="own_ledger")


@pytest.fixture
def cli(capsys):
    """Run the command line in this process. A traceback fails the test."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def two_storeys():
    """A crate stands on the left downstairs, and on the right upstairs."""
    from boxes import box, drive, room, streamed

    crates = [box((2, 2.4), (0.5, 1), (0, 0.4)), box((2, 2.4), (-1, -0.5), (2.7, 3.1))]
    house = [*room(), *room(z=(2.7, 5.2)), *crates]
    return streamed(drive(house, (0, 1), 5) + drive(house, (0, 1), 5, z=3.3))
