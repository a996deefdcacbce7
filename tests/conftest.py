import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data. Without it a test skips, except in CI, where it fails."""
    folder = os.environ.get("DANCER_TEST_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder).resolve()
    (pytest.fail if os.environ.get("CI") else pytest.skip)("DANCER_TEST_DATA names no folder")
