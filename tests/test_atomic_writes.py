"""Atomic writes of a log and its sidecar: links, temporary files, permissions and threads."""

import errno
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bbo_env.errors import InputError
from bbo_env.io import write_atomically
from bbo_env.policies import Optimizer

FACTORS = {"a": (0, 1)}
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and permission bits")


@needs_posix
@pytest.mark.parametrize("link_name", ["log.csv.json", ".log.csv.json.{pid}.part"])
@pytest.mark.parametrize("target_exists", [False, True])
def test_write_does_not_follow_symlink(working_directory, link_name, target_exists):
    target = working_directory / "other.csv.json"
    if target_exists:
        Optimizer({"other": (0, 1)}, policy="random", log="other.csv").close()
    original = target_exists and target.read_text()
    (working_directory / link_name.format(pid=os.getpid())).symlink_to(target)
    Optimizer(FACTORS, policy="random", log="log.csv").close()
    assert (target.exists() and target.read_text()) == original
    assert '"a"' in (working_directory / "log.csv.json").read_text()
    assert not any(path.is_symlink() or path.suffix == ".part" for path in working_directory.iterdir())


def test_failed_write_keeps_sidecar_and_removes_temporary_file(working_directory, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Optimizer(FACTORS, policy="random", log="log.csv").close()
    original = (working_directory / "log.csv.json").read_text()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space"):
        Optimizer(FACTORS, policy="random", noisy=True, log="log.csv")
    assert (working_directory / "log.csv.json").read_text() == original
    assert not any(path.suffix == ".part" for path in working_directory.iterdir())


@needs_posix
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_rewrite_preserves_permissions(working_directory, mode):
    paths = [working_directory / "log.csv", working_directory / "log.csv.json"]
    Optimizer(FACTORS, policy="random", log="log.csv").close()
    originals = [path.read_text() for path in paths]
    for path in paths:
        path.chmod(mode)
    with Optimizer(FACTORS, policy="random", noisy=True, log="log.csv") as optimizer:
        optimizer.tell({"a": 0.5}, 1.0, error=0.1)  # adds a column
    for path, original in zip(paths, originals, strict=True):
        assert not path.read_text().startswith(original) and stat.S_IMODE(path.stat().st_mode) == mode


def test_concurrent_writes_leave_one_complete_file(tmp_path):
    path, barrier = tmp_path / "shared.txt", threading.Barrier(4, timeout=60)
    texts = [letter * 10_000 for letter in "abcd"]

    def write_repeatedly(text):
        barrier.wait()
        for _ in range(10):
            write_atomically(path, text)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_repeatedly, texts))
    assert path.read_text() in texts and list(tmp_path.iterdir()) == [path]
