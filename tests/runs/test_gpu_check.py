import subprocess
import sys

import gpu_check


def test_the_gpu_check_runs_at_a_tiny_size(tmp_path):
    done = subprocess.run(
        [sys.executable, gpu_check.__file__, "--tiny", "--out", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "of training time" in done.stdout and (tmp_path / "paper/report.html").exists()
