"""The settings of the environment's own installer hold, or are refused."""

import hashlib
import json
import os
import ssl

import pytest
import trustme

from support.cli import abi_pin, refusal, report
from support.environments import real, run
from support.server import Server
from support.wheels import make_pure_sdist, make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")


@pytest.fixture(scope="module")
def current_pip():
    """Made before a test's own settings hide this machine's index."""
    return real("current-pip")


@pytest.fixture
def public():
    with Server() as server:
        yield server


@pytest.fixture
def private():
    with Server() as server:
        yield server


@pytest.fixture
def venv_of(make_venv, current_pip):
    return lambda tool: make_venv().adopt(current_pip) if tool == "pip" else make_venv()


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chosen(venv, *arguments, **options):
    data = report("resolve", *arguments, "--python", venv.python, **options)
    return {each["name"]: each["version"] for each in (*data["resolutions"], *data["dependencies"])}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("uv.toml", '[[index]]\nurl = "{private}"\n'),
        ("pyproject.toml", '[[tool.uv.index]]\nurl = "{private}"\n'),
        ("pyproject.toml", '[tool]\nuv.index = [{{ url = "{private}" }}]\n'),
        ("user-configuration/uv/uv.toml", '[pip]\nextra-index-url = ["{private}"]\n'),
        (
            "pyproject.toml",
            '[[tool.uv.index]]\nname = "own"\nurl = "{private}"\nexplicit = true\n'
            '[tool.uv.sources]\nsecret = {{ index = "own" }}\n',
        ),
    ],
)
def test_a_private_name_stays_on_uvs_private_index(make_venv, pure, public, private, tmp_path, file, text):
    private.publish(pure("secret", "1.0", ["common"]))
    public.publish(pure("secret", "99.0")), public.publish(pure("common", "1.0"))
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text.format(private=private.index))
    variables = {"UV_DEFAULT_INDEX": public.index, "PIP_INDEX_URL": public.index}
    assert chosen(make_venv(), "secret", "--install", env=variables) == {"secret": "1.0", "common": "1.0"}
    assert not public.asked_for("/simple/secret/")


def project_built_by(tool, folder, text=""):
    """It requires `secret`, and its build notes which release of `tool` it had."""
    wheel = make_wheel(folder, "app", "1.0", {}, requires=["secret"], tag="py3-none-any")
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1.0"\ndependencies = ["secret"]\n'
        f'[build-system]\nrequires = ["{tool}"]\nbuild-backend = "backend"\nbackend-path = ["."]\n{text}'
    )
    (folder / "backend.py").write_text(
        f"import shutil, {tool}\nopen({str(folder / 'used')!r}, 'w').write({tool}.version)\n"
        f"def build_wheel(out, *_, **__):\n    shutil.copy({wheel.name!r}, out)\n    return {wheel.name!r}\n"
    )
    return folder


def test_a_projects_own_sources_hold_for_it_and_for_its_build(make_venv, pure, public, private, tmp_path):
    for name in ("secret", "maker"):
        private.publish(pure(name, "1.0")), public.publish(pure(name, "99.0"))
    text = f'[[tool.uv.index]]\nname = "own"\nurl = "{private.index}"\nexplicit = true\n'
    text += '[tool.uv.sources]\nsecret = { index = "own" }\nmaker = { index = "own" }\n'
    project = project_built_by("maker", tmp_path / "project", text)
    assert (
        chosen(make_venv(), project, "--install", env={"UV_DEFAULT_INDEX": public.index})["secret"] == "1.0"
    )
    assert (project / "used").read_text() == "1.0"
    assert not public.requests


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_build_constraints_hold(venv_of, pure, links, tmp_path, tool):
    pure("maker", "1.0"), pure("maker", "2.0"), pure("secret", "1.0")
    (tmp_path / "build.txt").write_text("maker<2\n")
    project, variables = (
        project_built_by("maker", tmp_path / "project"),
        {f"{tool.upper()}_BUILD_CONSTRAINT": "build.txt"},
    )
    chosen(venv_of(tool), project, "--install", "--no-index", "-f", links, env=variables)
    assert (project / "used").read_text() == "1.0"


def test_no_index_is_asked_to_pin_what_came_from_a_file(make_venv, pure, public, tmp_path):
    venv, own = make_venv(), pure("secret", "1.0", folder=tmp_path / "own")
    venv.uv("install", own)
    public.publish(pure("app", "1.0", ["secret"])), public.publish(pure("secret", "1.0", ["other"]))
    chosen(venv, "app", "-i", public.index, "--pin", "pins.txt")
    assert hashlib.sha256(own.read_bytes()).hexdigest() in (tmp_path / "pins.txt").read_text()
    assert not public.asked_for("/simple/secret/")


@pytest.mark.parametrize("place", ["variable", "file", "nowhere"])
def test_an_index_in_a_constraint_file_ranks_as_uv_ranks_it(
    make_venv, pure, public, private, tmp_path, place
):
    private.publish(pure("app", "1.0")), public.publish(pure("app", "2.0"))
    (tmp_path / "limits.txt").write_text(f"--index-url {public.index}\n")
    (tmp_path / "uv.toml").write_text(f'index-url = "{private.index}"' if place == "file" else "")
    variables = {
        "UV_CONSTRAINT": "limits.txt",
        **({"UV_DEFAULT_INDEX": private.index} if place == "variable" else {}),
    }
    venv = make_venv()
    ours = chosen(venv, "app", env=variables)["app"]
    assert f"app=={ours}" in venv.uv("install", "--dry-run", "app", env=variables).stderr


def test_the_command_line_beats_uvs_default_index(make_venv, pure, public, private):
    private.publish(pure("app", "1.0")), public.publish(pure("app", "2.0"))
    variables = {"UV_DEFAULT_INDEX": public.index}
    assert chosen(make_venv(), "app", "--install", "-i", private.index, env=variables) == {"app": "1.0"}
    assert not public.requests


def test_uv_places_files_as_it_is_configured_to(make_venv, pure, links, tmp_path):
    pure("app", "1.0")
    (tmp_path / "uv.toml").write_text('link-mode = "symlink"\n')
    venv = make_venv()
    chosen(venv, "app", "--install", "--no-index", "-f", links)
    assert (venv.site / "app/__init__.py").is_symlink()


@pytest.mark.parametrize(
    ("tool", "variable", "value"), [("pip", "PIP_ONLY_BINARY", ":all:"), ("uv", "UV_NO_BUILD", "1")]
)
def test_no_sdist_is_run_against_a_binary_policy(venv_of, links, tool, variable, value):
    make_pure_sdist(links, "app", "1.0")
    words = ("app", "--install", "--no-index", "-f", links)
    assert chosen(venv_of(tool), *words, env={variable: value}, status=1) == {"app": None}
    assert chosen(venv_of(tool), *words) == {"app": "1.0"}


@pytest.mark.parametrize(
    ("tool", "variable", "value"), [("pip", "PIP_NO_BINARY", "app"), ("uv", "UV_NO_BINARY", "1")]
)
def test_no_binary_builds_and_installs(venv_of, links, pure, tool, variable, value):
    make_pure_sdist(links, "app", "1.0"), pure("app", "1.0")
    venv = venv_of(tool)
    chosen(venv, "app", "--install", "--no-index", "-f", links, env={variable: value})
    assert (venv.site / "app.py").exists()


@pytest.mark.parametrize(("tool", "variable"), [("pip", "PIP_UPLOADED_PRIOR_TO"), ("uv", "UV_EXCLUDE_NEWER")])
def test_a_date_policy_holds_through_the_install(venv_of, pure, public, tool, variable):
    for version, year in (("1.0", 2020), ("2.0", 2022)):
        public.publish(pure("app", version), form="json", uploaded=f"{year}-01-01T00:00:00Z")
    variables = {variable: "2021-01-01T00:00:00Z"}
    assert chosen(venv_of(tool), "app", "--install", "-i", public.index, env=variables) == {"app": "1.0"}


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_required_hashes_are_refused_but_for_a_pin_file(venv_of, pure, links, tmp_path, tool):
    pure("app", "1.0")
    venv = venv_of(tool)
    words = ("resolve", "app", "--no-index", "-f", links, "--python", venv.python)
    variables = {f"{tool.upper()}_REQUIRE_HASHES": "1"}
    assert "require-hashes" in refusal(*words, "--install", env=variables)
    abi_pin(*words, "--pin", "pins.txt", env=variables)
    getattr(venv, tool)("install", "--no-index", "-r", tmp_path / "pins.txt", env=variables)
    venv.run("import app")


@pytest.mark.parametrize(
    "variable", ["PIP_TARGET", "PIP_PLATFORM", "PIP_NO_DEPS", "UV_TORCH_BACKEND", "UV_RESOLUTION"]
)
def test_what_cannot_be_honoured_is_named(venv_of, public, variable):
    tool, _, setting = variable.lower().replace("_", "-").partition("-")
    variables = {variable: "1", "PIP_INDEX_URL": public.index, "UV_DEFAULT_INDEX": public.index}
    line = refusal("resolve", "app", "--install", "--python", venv_of(tool).python, env=variables)
    assert f"{tool}'s setting {setting}" in line
    assert not public.requests


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_constraints_may_be_nested_and_remote(venv_of, pure, links, public, tool):
    pure("app", "1.0"), pure("app", "2.0")
    public.content |= {"/outer.txt": b"\xef\xbb\xbf-c inner.txt\r\n", "/inner.txt": b"app \\\n <2  # why\n"}
    words, variable = ("app", "--install", "--no-index", "-f", links), f"{tool.upper()}_CONSTRAINT"
    assert chosen(venv_of(tool), *words, env={variable: f"{public.url}/outer.txt"}) == {"app": "1.0"}
    lost = {variable: f"{public.url}/lost.txt"}
    assert (
        "lost.txt" in abi_pin("resolve", *words, "--python", venv_of(tool).python, env=lost, status=3).stderr
    )


def test_the_systems_certificates_are_trusted(venv_of, pure, tmp_path, monkeypatch):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "system.pem")
    venv = venv_of("pip")
    with Server(tls=context) as server:
        server.publish(pure("app", "1.0"))
        assert "not trusted" in refusal(
            "resolve", "app", "-i", server.index, "--python", venv.python, status=3
        )
        # This is how OpenSSL is told where the system keeps them.
        assert chosen(venv, "app", "-i", server.index, env={"SSL_CERT_FILE": tmp_path / "system.pem"})["app"]


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_the_keyring_command_is_asked(venv_of, pure, tmp_path, tool):
    keyring = tmp_path / "bin/keyring"
    keyring.parent.mkdir()
    keyring.write_text('#!/bin/sh\necho a warning >&2\n[ "$1 $3" = "get me" ] && echo s3cret\n')
    keyring.chmod(0o755)
    venv, provider = venv_of(tool), f"{tool.upper()}_KEYRING_PROVIDER"
    with Server(login="me:s3cret") as server:
        server.publish(pure("app", "1.0"))
        words = (
            "resolve",
            "app",
            "--install",
            "-i",
            f"http://me@{server.host}/simple",
            "--python",
            venv.python,
        )
        path = {"PATH": f"{keyring.parent}:{os.environ['PATH']}"}
        assert "401" in abi_pin(*words, env={**path, provider: "disabled"}, status=3).stderr
        assert report(*words, env={**path, provider: "subprocess"})["installed"]


def test_403_for_a_missing_project_ends_neither_the_search_nor_a_pin_file(make_venv, pure, public):
    public.publish(pure("app", "2.0", ["absent"])), public.publish(pure("app", "1.0", ["torch"]))
    public.faults["/simple/absent/"], public.faults["/simple/torch/"] = [403] * 9, [403] * 9
    assert chosen(make_venv("2.5.1", pip=True), "app", "-i", public.index, "--pin", "pins.txt") == {
        "app": "1.0"
    }


def test_an_extra_index_adds_to_the_configured_one_for_a_framework(venv_of, toy, public, private, links):
    private.publish(toy.wheel(links, "2.5.1"))
    words = ("torch", "--install", "-i", public.index, "--extra-index-url", f"{public.url}/other")
    assert chosen(venv_of("pip"), *words, env={"PIP_EXTRA_INDEX_URL": private.index}) == {"torch": "2.5.1"}


def test_uv_can_install_a_pin_file_from_two_indexes(venv_of, pure, public, private, tmp_path):
    private.publish(pure("app", "1.0", ["common>=2"])), private.publish(pure("common", "1.0"))
    public.publish(pure("common", "2.0"))
    chosen(venv_of("pip"), "app", "-i", public.index, "--extra-index-url", private.index, "--pin", "pins.txt")
    for tool in ("pip", "uv"):
        venv = venv_of(tool)
        getattr(venv, tool)("install", "-r", tmp_path / "pins.txt")
        assert venv.run("import app, common; print(common.version)").stdout == "2.0\n"


def test_pre_shows_the_nightly_that_a_final_release_hides(make_venv, pure, links):
    pure("app", "1.0"), pure("app", "2.0.dev20260101")
    words = ("app", "--no-index", "-f", links)
    assert chosen(make_venv(), *words) == {"app": "1.0"}
    assert chosen(make_venv(), *words, "--pre", "--install") == {"app": "2.0.dev20260101"}


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_the_highest_build_tag_is_installed(venv_of, links, tmp_path, tool):
    for build in ("2", "10"):
        wheel = make_wheel(tmp_path, "app", "1.0", {"app.py": f"print({build})"}, tag="py3-none-any")
        wheel.rename(links / wheel.name.replace("-py3", f"-{build}-py3"))
    venv = venv_of(tool)
    chosen(venv, "app", "--install", "--no-index", "-f", links)
    assert venv.run("import app").stdout == "10\n"


def test_an_address_may_have_a_marker(make_venv, pure):
    wanted = f"app @ {pure('app', '1.0').as_uri()} ; sys_platform == 'linux'"
    other = "other @ file:///absent/other-1-py3-none-any.whl ; sys_platform == 'win32'"
    assert chosen(make_venv(), wanted, other, "--no-index") == {"app": "1.0"}


def test_a_dependency_may_be_in_git(make_venv, pure, links, tmp_path):
    run("tar", "-xf", make_pure_sdist(tmp_path, "helper", "1.5"))
    git = (
        "git",
        "-C",
        tmp_path / "helper-1.5",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
    )
    run(*git, "init"), run(*git, "add", "."), run(*git, "commit", "-m", "all")
    pure("app", "1.0", [f"helper @ git+{(tmp_path / 'helper-1.5').as_uri()}"])
    venv = make_venv()
    assert chosen(venv, "app", "--install", "--no-index", "-f", links) == {"app": "1.0", "helper": "1.5"}
    assert json.loads(venv.uv("list", "--format=json").stdout)[1] == {"name": "helper", "version": "1.5"}
