"""A real process, killed in the middle of saving."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import dy2static as ds


def train(folder, *killed_at):
    script = Path(__file__).parent / "resumable_training.py"
    done = subprocess.run([sys.executable, script, folder, *killed_at], capture_output=True, text=True, timeout=300)
    assert done.returncode == (-signal.SIGXFSZ if killed_at else 0), done.stderr
    return list(map(int, done.stdout.split()))


@pytest.mark.heavy
def test_the_previous_checkpoint_loads_and_the_run_goes_on_bit_for_bit(tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    assert train(whole) == list(range(1, 16))

    assert train(killed, "8") == list(range(1, 9))  # Inside an epoch.
    (partial,) = killed.glob(".*.tmp")
    assert 0 < partial.stat().st_size < (killed / "state.ckpt").stat().st_size
    assert ds.load(killed / "state.ckpt")["optimizer"]["LR_Scheduler"]["last_epoch"] == 7

    assert train(killed, "11") == [8, 9, 10, 11]  # The checkpoint is then at the end of an epoch.
    assert train(killed) == [11, 12, 13, 14, 15]
    assert (killed / "state.ckpt").read_bytes() == (whole / "state.ckpt").read_bytes()
