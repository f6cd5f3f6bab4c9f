import shutil

import pytest


@pytest.fixture
def verilator():
    if not shutil.which("verilator"):
        pytest.skip("Verilator is not installed")
