import os
import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.long
def test_sharded_work_on_four_devices():
    """A process cannot change its number of devices, so those tests have one of their own."""
    four = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    words = [sys.executable, "-m", "pytest", "-q", "-p", "no:xdist", "tests/four_devices.py"]
    done = subprocess.run(words, env=four, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
