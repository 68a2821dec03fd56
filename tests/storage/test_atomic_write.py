"""However a save ends, the file holds the old model or the new one."""

import errno
import os
import signal
import subprocess
import sys
from zipfile import ZipFile

import pytest

from ensemble_core import CommitteeClassifier, load
from ensemble_core.kit import InputError
from support.model_files import mixed_table

posix_only = pytest.mark.skipif(os.name != "posix", reason="Needs signals and file modes.")
DIE_WHILE_WRITING = """
import os, signal, sys, zipfile
from ensemble_core import load
model, write = load(sys.argv[1]), zipfile.ZipFile.writestr
def write_and_die(archive, *arguments, **options):
    write(archive, *arguments, **options)
    archive.fp.flush()
    os.kill(os.getpid(), signal.SIGKILL)
zipfile.ZipFile.writestr = write_and_die
model.save(sys.argv[1])
"""


@pytest.fixture
def saved(tmp_path):
    model = CommitteeClassifier(["linear"]).fit(*mixed_table())
    model.save(path := tmp_path / "model")
    return model, path, path.read_bytes()


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
@pytest.mark.parametrize(("owner", "step"), [(ZipFile, "writestr"), (os, "fsync")])
def test_an_interrupted_save_leaves_only_the_old_file(saved, error, owner, step, monkeypatch):
    def fail(*arguments, **options):
        raise error

    model, path, before = saved
    monkeypatch.setattr(owner, step, fail)
    with pytest.raises(type(error)):
        model.fit(*mixed_table(seed=1)).save(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


@posix_only
def test_a_killed_save_leaves_the_old_file_whole(saved):
    _, path, before = saved
    process = subprocess.run([sys.executable, "-c", DIE_WHILE_WRITING, path])
    assert process.returncode == -signal.SIGKILL and path.read_bytes() == before


@posix_only
def test_links_and_permissions_survive(saved):
    model, path, before = saved
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    model.fit(*mixed_table(seed=1)).save(link)
    assert link.is_symlink() and path.read_bytes() != before
    assert path.stat().st_mode & 0o777 == 0o600


def test_bad_paths_are_named(saved):
    model, path, _ = saved
    with pytest.raises(InputError, match="not an ordinary file"):
        model.save(path.parent)
    for action in (model.save, load):
        with pytest.raises(FileNotFoundError, match=r"nowhere.+churn'"):
            action(path.parent / "nowhere" / "churn")


def test_a_model_that_would_not_load_never_touches_the_disk(saved, monkeypatch):
    model, path, _ = saved
    folder = path.parent.stat().st_mtime_ns - 10**10
    os.utime(path.parent, ns=(folder, folder))
    monkeypatch.setattr(type(model), "set_state", lambda self, state: None)
    with pytest.raises(InputError, match="Cannot save"):
        model.save(path)
    assert path.parent.stat().st_mtime_ns == folder  # No file came and went.
