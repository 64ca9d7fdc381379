import errno
import os
import platform
import stat
import subprocess
import sys

import pytest

import corundum as cr
from corundum.storage import atomic

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and pipes")


@pytest.fixture
def path(tmp_path):
    cr.save({"version": "old"}, tmp_path / "state.safetensors")
    return tmp_path / "state.safetensors"


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch, failure):
    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        cr.save({"version": "new"}, path)
    assert cr.load(path) == {"version": "old"}
    assert list(path.parent.iterdir()) == [path]


def test_errors_name_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="model.safetensors"):
        cr.save({}, tmp_path / "missing" / "model.safetensors")
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        cr.save({}, tmp_path)


@posix_only
def test_a_new_file_follows_the_umask(tmp_path):
    previous = os.umask(0o027)
    try:
        cr.save({}, tmp_path / "new")
    finally:
        os.umask(previous)
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o640


@posix_only
def test_a_private_file_stays_private(path):
    path.chmod(0o600)
    cr.save({"version": "new"}, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@posix_only
def test_a_link_is_written_through(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    cr.save({"version": "new"}, link)
    assert link.is_symlink()
    assert cr.load(path) == {"version": "new"}


@posix_only
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"):
        cr.save({}, tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


@pytest.fixture
def writer(path):
    """Another process, halfway through a file beside `path` until it gets a line."""
    code = "with replacing(Path(sys.argv[1])) as file: file.write(b'whole'); print(flush=True); input()"
    code = f"import sys; from pathlib import Path; from corundum.storage.atomic import replacing\n{code}"
    command = [sys.executable, "-c", code, path.with_name("other")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def age(path):
    for file in path.parent.glob("*.tmp"):
        os.utime(file, (0, 0))


def test_a_save_that_is_under_way_is_left_alone_however_slow(path, writer):
    age(path)
    cr.save({}, path)
    atomic.clear_abandoned(path.parent, owned=["other"])
    writer.communicate(b"\n")
    assert path.with_name("other").read_bytes() == b"whole"


@posix_only
def test_the_next_save_clears_what_a_killed_one_left_and_nothing_else(path, writer):
    writer.kill()
    writer.wait()
    assert list(path.parent.glob("*.tmp"))
    (foreign := path.with_name(".0123456789abcdef.tmp")).touch()
    cr.save({}, path)
    assert set(path.parent.iterdir()) == {path, foreign}


@pytest.mark.parametrize("clear", [age, lambda path: atomic.clear_abandoned(path.parent, owned=["other"])])
def test_another_machines_file_stays_until_it_is_old_or_its_target_is_ours(path, writer, monkeypatch, clear):
    writer.kill()
    writer.wait()
    monkeypatch.setattr(platform, "node", lambda: "another machine")
    cr.save({}, path)
    assert list(path.parent.glob("*.tmp"))
    clear(path)
    cr.save({}, path)
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_a_save_survives_a_clearing_before_it_has_its_lock(path, monkeypatch):
    lock = atomic._lock

    def late(file, writing):
        monkeypatch.setattr(atomic, "_lock", lock)
        atomic.clear_abandoned(path.parent)
        assert not list(path.parent.glob("*.tmp"))
        return lock(file, writing)

    monkeypatch.setattr(atomic, "_lock", late)
    cr.save({"version": "new"}, path)
    assert cr.load(path) == {"version": "new"}


def test_a_large_folder_is_not_listed_for_every_write(tmp_path, monkeypatch):
    listings = []
    monkeypatch.setattr(os, "listdir", lambda folder: listings.append(folder) or ["x"] * 9000)
    for _ in range(20):
        atomic.write_atomically(tmp_path / "x", b"")
    assert len(listings) == 2


@pytest.mark.parametrize("links", [True, False])
def test_the_replaced_file_is_kept_as_a_backup(tmp_path, monkeypatch, links):
    def refuse(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    for content in (b"1", b"2", b"3"):
        with atomic.replacing(tmp_path / "last", tmp_path / "before") as file:
            file.write(content)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"last": b"3", "before": b"2"}
