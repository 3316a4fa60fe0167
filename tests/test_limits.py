"""What is too large, too slow or malformed is refused with its cause."""

import os
import resource
import socketserver
import sys
import threading
import time
from contextlib import suppress

import pytest

from support.cli import abi_pin, refusal
from support.environments import run
from support.server import Server
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("r.txt", ("check", "-r", "r.txt")),
        ("r.txt", ("resolve", "-r", "r.txt")),
        ("uv.lock", ("check", "uv.lock")),
        ("pins.txt", ("doctor", "--pin", "pins.txt")),
        ("log", ("explain", "log")),
        ("pyproject.toml", ("resolve", "a", "--no-index")),
        ("pyproject.toml", ("build", "--list")),
    ],
)
def test_an_endless_file(tmp_path, name, command):
    (tmp_path / name).symlink_to("/dev/zero")
    assert "is larger than" in refusal(*command)


@pytest.mark.parametrize(("name", "pip"), [("uv.toml", False), ("pip.conf", True)])
def test_huge_settings(make_venv, tmp_path, name, pip):
    (tmp_path / name).write_bytes(b"#" * (5 << 20))
    words = ("resolve", "a", "--no-index", "--python", make_venv(pip=pip).python)
    assert f"{name} is refused" in refusal(*words, env={"PIP_CONFIG_FILE": tmp_path / "pip.conf"})


@pytest.mark.parametrize("command", ["check", "resolve"])
@pytest.mark.parametrize(
    ("start", "filling"),
    [
        ("./a", " "),
        ("./a", "["),
        ("./a", "\\\n "),
        ("git+file:///a", "@"),
        ("a", " "),
        ("a @ ", "/"),
        ("a", "b" * 9),
    ],
)
def test_a_long_line_is_read_or_refused_without_a_stall(tmp_path, command, start, filling):
    """Quadratic work on such a line takes minutes, and the kernel would end it."""
    (tmp_path / "r.txt").write_text(start + filling * 200_000 + "b\n")
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_CPU, (20, 20))}
    assert abi_pin(command, "-r", "r.txt", "--no-index", status=None, **limit).returncode >= 0


@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"]
)
def test_a_server_that_drips(make_venv, start):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.sendall(start)
                for _ in range(1200):
                    self.request.sendall(b"0")
                    time.sleep(0.05)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}/"
        words = ("resolve", "a", "--index-url", url, "--python", make_venv(pip=True).python)
        said = abi_pin(*words, env={"PIP_TIMEOUT": 0.5, "PIP_RETRIES": 0}, status=3).stderr
        server.shutdown()
    assert "stalled for 0.5 s" in said


@pytest.mark.parametrize("command", [("check", "a==1.0", "b==1.0"), ("db", "add", "torch")])
def test_the_download_limit_is_for_the_whole_run(make_venv, links, command):
    with Server() as server:
        for name, size in (("a", 600_000), ("b", 600_000), ("torch", 1_200_000)):
            server.publish(make_wheel(links, name, "1.0", {f"{name}/data": os.urandom(size)}))
        words = (*command, "--index-url", server.index, "--python", make_venv().python)
        assert "limit of 1 MB" in abi_pin(*words, "--max-download", "1MB", status=1).stderr
        assert "limit of 500 kB" in abi_pin(*words, env={"ABI_PIN_MAX_DOWNLOAD": "500kB"}, status=1).stderr


@pytest.mark.parametrize("command", [("resolve",), ("check",), ("resolve", "-r"), ("check", "-r")])
@pytest.mark.parametrize("line", ["a @ http://[x/", "a @ http://[x/a-1-py3-none-any.whl", "a @ file://[x/"])
def test_an_invalid_url(tmp_path, command, line):
    (tmp_path / "r.txt").write_text(line)
    assert "not a valid URL" in refusal(*command, "r.txt" if "-r" in command else line, "--no-index")


@pytest.mark.parametrize("command", [("resolve", "./p[x]"), ("check", "-r", "r.txt")])
@pytest.mark.parametrize("key", ['optional-dependencies = ["x"]', "dependencies = 1", "dynamic = 1"])
def test_a_project_key_of_the_wrong_type(tmp_path, command, key):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/pyproject.toml").write_text(f'[project]\nname = "p"\n{key}\n')
    (tmp_path / "r.txt").write_text("./p[x]\n")
    assert f"project.{key.split()[0]}" in refusal(*command, "--no-index")


@pytest.mark.parametrize(
    ("word", "status", "said"), [("--version", 0, "version"), ("restore", 2, "only on Linux")]
)
def test_a_system_without_the_signals_and_modules_of_linux(word, status, said):
    code = """import click, signal, sys
del signal.SIGPIPE, signal.SIGHUP
sys.platform, sys.modules["fcntl"], sys.modules["resource"] = "other", None, None
from abi_pin.cli import main
main()"""
    done = run(sys.executable, "-c", code, word, check=False)
    assert done.returncode == status and said in done.stdout + done.stderr
