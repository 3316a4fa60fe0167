import base64
import ssl
import sys
from pathlib import Path

import pytest
import trustme

from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.indexes.index import Index
from abi_pin.indexes.pip_settings import Settings
from abi_pin.indexes.places import Places
from support.environments import run
from support.server import Server

LOGIN = "reader:s3cr@t/x"
IN_URL = "reader:s3cr%40t%2Fx"


def with_login(url, login=IN_URL):
    return url.replace("://", f"://{login}@")


def download(index):
    return Path(index.download(index.files("demo")[0]))


def logins(server):
    return {request.headers.get("Authorization") for request in server.requests}


@pytest.fixture
def private():
    with Server(login=LOGIN) as running:
        yield running


def test_a_login_in_the_url_opens_pages_and_files(private, wheel):
    private.publish(wheel)
    index = Index([with_login(private.index)])
    assert download(index).read_bytes() == wheel.read_bytes()
    assert "s3cr" not in repr((index.files("demo"), index.files("demo")[0].url, index.places))


def test_the_log_has_each_request_and_no_secret(private, wheel, caplog):
    path = private.publish(wheel, url=f"/files/{wheel.name}?token=s3cret")
    private.faults[path] = [(302, {"Location": f"{path}?signature=s3cret"})]
    with caplog.at_level("DEBUG", "abi_pin"):
        download(Index([with_login(private.index)]))
    page, file = f"{private.index}/demo/", f"{private.url}{path}"
    assert caplog.messages == [
        f"GET {page}",
        f"HTTP 200 OK from {page}",
        f"GET {file}",
        f"HTTP 302 Found from {file}",
        f"GET {file}",
        f"HTTP 200 OK from {file}",
    ]


@pytest.mark.parametrize("entry", ["machine 127.0.0.1", "default"])
def test_a_login_in_netrc(private, wheel, tmp_path, entry):
    private.publish(wheel)
    with pytest.raises(ExternalError, match="HTTP 401 Unauthorized: give credentials"):
        Index([private.index]).files("demo")
    (tmp_path / "netrc").write_text(f"{entry} login reader password s3cr@t/x\n")
    assert download(Index([private.index])).exists()


@pytest.mark.parametrize("given_in", ["url", "netrc"])
@pytest.mark.parametrize("way", ["link", "redirect"])
def test_a_login_is_not_sent_on_to_another_server(private, server, wheel, tmp_path, way, given_in):
    elsewhere = server.url + server.publish(wheel)
    path = private.publish(wheel, url=elsewhere if way == "link" else None)
    private.faults[path] = [(302, {"Location": elsewhere})]
    if given_in == "netrc":
        (tmp_path / "netrc").write_text("default login reader password s3cr@t/x\n")
    assert download(Index([with_login(private.index) if given_in == "url" else private.index])).exists()
    assert logins(server) == {None}


def test_two_indexes_on_one_server_each_get_their_own_login(server):
    Index([with_login(f"{server.url}/a/simple", "a:1"), with_login(f"{server.url}/b/simple", "token")]).files(
        "x"
    )
    sent = {each.path: base64.b64decode(each.headers["Authorization"][6:]) for each in server.requests}
    assert sent == {"/a/simple/x/": b"a:1", "/b/simple/x/": b"token:"}


@pytest.mark.parametrize("fault", [None, 401, "cut"])
def test_nothing_secret_is_printed_or_stored(private, toy, tmp_path, home, fault):
    wheel = toy.wheel(tmp_path, "2.5.1")
    path = private.publish(wheel, url=f"/files/{wheel.name}?signature=s3cr-signed", sha256=None)
    private.faults[path] = [fault] * 20
    variables = {"PIP_INDEX_URL": with_login(private.index), "PIP_RETRIES": 1}
    printed = ""
    for options in (["--json"], ["--debug"]):
        command = ["db", "add", "torch==2.5.1", *options]
        result = run(sys.executable, "-m", "abi_pin", *command, env=variables, check=False)
        assert (result.returncode == 0) == (fault is None), result.stderr
        printed += result.stdout + result.stderr
    stored = b"".join(bytes(file) + file.read_bytes() for file in home.rglob("*") if file.is_file())
    for secret in ("s3cr", base64.b64encode(LOGIN.encode()).decode()):
        assert secret not in printed
        assert secret.encode() not in stored
    assert wheel.name in printed


@pytest.mark.parametrize(
    "url",
    ["https://reader:s3cr/et@127.0.0.1/simple", "https://reader:s3cr#et@127.0.0.1", "ftp://a:s3cr@127.0.0.1"],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(AbiPinError, match="URL") as refusal:
        Index.from_settings(Places(index_url=url))
    assert "s3cr" not in str(refusal.value)


def test_the_proxy_is_used_and_plain_http_needs_a_trusted_host(server, wheel):
    server.publish(wheel)
    proxy, url = with_login(server.url), "http://index.invalid/simple"
    with pytest.raises(ExternalError, match="plain HTTP"):
        Index([url], [str(wheel.parent.parent)], Settings(proxy=proxy)).offered("demo")
    assert not server.requests
    assert download(Index([url], settings=Settings(proxy=proxy, trusted_hosts=("index.invalid",)))).exists()
    assert all("Proxy-Authorization" in request.headers for request in server.requests)


def test_tls_with_a_private_authority_and_a_client_certificate(tmp_path, wheel):
    authority, certificate, both = trustme.CA(), tmp_path / "authority.pem", tmp_path / "client.pem"
    authority.cert_pem.write_to_path(certificate)
    authority.issue_cert("client.invalid").private_key_and_cert_chain_pem.write_to_path(both)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with Server(tls=context) as server:
        server.publish(wheel)

        def files(**settings):
            return Index([server.index], settings=Settings(retries=0, **settings)).files("demo")

        with pytest.raises(ExternalError, match="certificate is not trusted"):
            files()
        assert files(cert=str(certificate))
        assert files(trusted_hosts=(server.host,))
        context.load_verify_locations(certificate)
        context.verify_mode = ssl.CERT_REQUIRED
        with pytest.raises(ExternalError):
            files(cert=str(certificate))
        assert files(cert=str(certificate), client_cert=str(both))
