import os
import subprocess
import sys
from subprocess import PIPE

import pytest

from foldwise import InputError
from foldwise.store.output import check_output, replacing


def test_an_interrupted_write_leaves_the_old_file_and_no_other(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("out", b"old")]


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    path.chmod(0o600)
    mode = path.stat().st_mode
    with replacing(path) as stream:
        stream.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode) == (b"new", mode)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_refused_under_another_name(tmp_path, link):
    source = tmp_path / "data.csv"
    source.write_text("a\n1\n")
    try:
        link(source, tmp_path / "alias")
    except OSError:
        pytest.skip("this account cannot make links")
    with pytest.raises(InputError, match="an input of this run"):
        check_output(tmp_path / "alias", [source])


@pytest.mark.parametrize(("name", "cause"), [("missing/out", "folder does not exist"), (".", "is a folder")])
def test_an_unusable_path_is_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name)


SAVER = """
import os, sys
from foldwise.store.output import replacing

def wait(*_):
    print(flush=True)
    sys.stdin.read()

if sys.argv[2] == "syncing":
    os.fsync = wait
with replacing(sys.argv[1]) as stream:
    stream.write(bytes(1_000_000))
    if sys.argv[2] == "writing":
        wait()
"""


@pytest.mark.parametrize("moment", ["writing", "syncing"])
def test_a_process_killed_while_saving_leaves_the_old_file_whole(tmp_path, moment):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with subprocess.Popen([sys.executable, "-c", SAVER, path, moment], stdin=PIPE, stdout=PIPE) as saver:
        assert saver.stdout.readline()
        saver.kill()
        saver.wait()
    assert path.read_bytes() == b"old"
    assert [file.stat().st_size for file in tmp_path.glob(".foldwise-*.tmp")] == [1_000_000]
