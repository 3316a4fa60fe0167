"""Real servers, on loopback."""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import boto3

from support.programs import program

_QUETZ = """[sqlalchemy]
database_url = "sqlite:///./quetz.sqlite"
[session]
secret = "{secret}"
https_only = false
"""


@contextmanager
def s3(folder):
    """Yields a client, and the variables that lead any other to the same server. It has a bucket `store`."""
    port = _free_port()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with _running([program("moto", "moto_server"), "-H", "127.0.0.1", "-p", port], port, folder):
        session = boto3.Session("test", "test", region_name="us-east-1")
        client = session.client("s3", endpoint_url=variables["AWS_ENDPOINT_URL"])
        client.create_bucket(Bucket="store")
        everyone = (
            '{"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": "arn:aws:s3:::store/*"}'
        )
        client.put_bucket_policy(
            Bucket="store", Policy=f'{{"Version": "2012-10-17", "Statement": [{everyone}]}}'
        )
        yield client, variables


@contextmanager
def quetz(folder):
    """Yields the address of a development server, and the key of the user who owns its `channel0`."""
    port, deployment = _free_port(), folder / "quetz"
    (folder / "quetz.toml").write_text(_QUETZ.format(secret=os.urandom(16).hex()))
    command = program("quetz", "quetz")
    create = [command, "create", deployment, "--copy-conf", folder / "quetz.toml", "--dev"]
    created = subprocess.run(create, cwd=folder, capture_output=True, text=True)
    assert created.returncode == 0, created.stdout + created.stderr
    key = re.search(r"API key created for .*: (\w+)", created.stdout)[1]
    with _running([command, "start", deployment, "--host", "127.0.0.1", "--port", port], port, folder):
        yield f"http://127.0.0.1:{port}", key


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _running(command, port, folder):
    log = folder / "server.log"
    with open(log, "wb") as file:
        # In a session of its own, so that its workers can be ended with it.
        server = subprocess.Popen(
            [*map(str, command)], cwd=folder, stdout=file, stderr=file, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 180
        while True:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
