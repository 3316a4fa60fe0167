import os
import subprocess

import pytest

from abi_pin.core import processes
from abi_pin.core.errors import ExternalError
from support.environments import UV
from support.wheels import make_wheel


def test_a_timeout_is_not_rounded_up_to_the_heartbeat(monkeypatch):
    waits, communicate = [], subprocess.Popen.communicate

    def watched(child, timeout):
        waits.append(timeout)
        return communicate(child, timeout=timeout)

    monkeypatch.setattr(subprocess.Popen, "communicate", watched)
    monkeypatch.setattr(processes, "_HEARTBEAT_SECONDS", 0.4)
    assert processes.run(["sleep", "60"], timeout=0.5).status is None
    assert sum(waits) <= 0.5


def test_a_failure_of_uv_is_told_with_its_root_cause(make_venv, own_settings, tmp_path):
    wheel = make_wheel(tmp_path, "large", "1.0", {"large.bin": os.urandom(500_000)})
    (tmp_path / "full").mkdir()
    script = 'mount -t tmpfs -o size=200k none full && exec "$@" --cache-dir full'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", UV, "pip", "install"]
    command += ["--python", str(make_venv().python), "--no-index", "--find-links", str(wheel.parent), "large"]
    with pytest.raises(ExternalError, match=r"Failed to .*large.*: No space left on device") as raised:
        processes.run_or_fail("uv", command, cwd=str(tmp_path), variables={"COLUMNS": "50"})
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("output", "told"),
    [
        (
            "error: Failed\n  Caused by: one\n  Caused by: two\nerror: more\n  Caused by: three",
            "error: Failed: two",
        ),
        ("a.cc: In function f:\n a.cc:1: error: no x\n  x;\n  cause: none", "a.cc:1: error: no x"),
        ("started\nended\n", "ended"),
    ],
)
def test_only_the_first_errors_own_cause_is_told(output, told):
    assert processes.Finished(1, output).first_error == told
