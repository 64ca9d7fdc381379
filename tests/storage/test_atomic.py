import errno
import os
import stat

import pytest

import corundum as cr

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
