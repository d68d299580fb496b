import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build_dir():
    """The folder that holds the built programs: BRINCO_BUILD, or build/ in the checkout."""
    return Path(os.environ.get("BRINCO_BUILD", Path(__file__).parents[2] / "build"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps pass costs measured by tests out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRINCO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
