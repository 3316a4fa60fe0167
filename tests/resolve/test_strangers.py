"""A package comes only from where the user's installer would get it, and no code runs unasked."""

import json
import shlex
import socket

import pytest

from support.cli import abi_pin, report
from support.environments import UV, run
from support.server import Server
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")


@pytest.fixture
def private():
    with Server() as server:
        yield server


@pytest.fixture
def public(tmp_path, monkeypatch):
    """Its `inhouse` leaves the file `ran` when it is imported."""
    monkeypatch.chdir(tmp_path)
    for name in ("PIP_RETRIES", "UV_HTTP_RETRIES"):
        monkeypatch.setenv(name, "0")
    with Server() as server:
        files = {"inhouse.py": f"open({str(tmp_path / 'ran')!r}, 'w')"}
        server.publish(make_wheel(tmp_path / "public", "inhouse", "9.0", files, tag="py3-none-any"))
        for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
            monkeypatch.setenv(name, server.index)
        yield server


def resolve(venv, *arguments, **options):
    return report("resolve", *arguments, "--python", venv.python, **options)


def typed(command, **options):
    program, *words = shlex.split(command)
    assert program == "abi-pin"
    return abi_pin(*words, **options)


def project(folder, requires, code="raise SystemExit(1)"):
    (folder / "tiny").mkdir(parents=True)
    (folder / "tiny/__init__.py").touch()
    (folder / "backend.py").write_text(code)
    (folder / "pyproject.toml").write_text(
        f'[build-system]\nrequires = {requires}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    return folder


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("status", [401, 503, "closed"])
def test_no_name_is_taken_while_an_index_cannot_be_read(make_venv, public, private, tmp_path, tool, status):
    venv, url = make_venv(pip=tool == "pip"), private.index
    private.faults["/simple/inhouse/"] = [status] * 20
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        if status == "closed":
            url = f"http://127.0.0.1:{unheard.getsockname()[1]}/simple"
        extra = {f"{tool.upper()}_EXTRA_INDEX_URL": url.replace("://", "://me:s3cret@")}
        before = venv.contents()
        error = resolve(venv, "inhouse", "--install", env=extra, status=3)["error"]
        assert venv.contents() == before and not (tmp_path / "ran").exists()
        assert error["fix"].endswith(f"--skip-index {url}") and "s3cret" not in str(error)
        typed(error["fix"], env=extra)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("command", [("resolve", "app"), ("check", "app>=1"), ("db", "add", "torch")])
@pytest.mark.parametrize("option", ["--extra-index-url", "--find-links"])
def test_each_command_stops_for_a_dependency_or_a_page_too(make_venv, pure, public, private, command, option):
    public.publish(pure("app", "1.0", ["inhouse"]))
    for page in ("/simple", "/simple/inhouse/", "/simple/torch/"):
        private.faults[page] = [503] * 9
    error = report(*command, option, private.index, "--python", make_venv(pip=True).python, status=3)["error"]
    assert f"--skip-index {private.index}" in error["fix"]


@pytest.mark.parametrize("fault", ["unmounted", "sign-in"])
def test_an_index_that_only_seems_empty_is_not_passed_over(make_venv, public, private, tmp_path, fault):
    private.content["/login"] = b"<form></form>"
    private.faults["/simple/inhouse/"] = [(302, {"Location": "/login?next=/simple/inhouse/"})]
    extra = {"PIP_EXTRA_INDEX_URL": private.index if fault == "sign-in" else (tmp_path / "share").as_uri()}
    assert "--skip-index" in resolve(make_venv(pip=True), "inhouse", env=extra, status=3)["error"]["fix"]


def test_a_hidden_login_must_be_put_back(make_venv, public, private):
    words = ("inhouse", "--extra-index-url", private.index.replace("://", "://****@"))
    assert "put that back" in resolve(make_venv(pip=True), *words, status=2)["error"]["message"]


@pytest.mark.parametrize("refused", [["inhouse"], ["inhouse", "tool"]])
def test_nor_is_what_a_build_requirement_needs(make_venv, public, private, pure, links, tmp_path, refused):
    pure("tool", "1.0", ["inhouse"])
    for name in refused:
        private.faults[f"/simple/{name}/"] = [503] * 9
    words = (project(tmp_path / "tiny", ["tool"], "import inhouse"), "-f", links, "--install")
    resolve(make_venv(pip=True), *words, "--extra-index-url", private.index, status=3)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("tool", "status", "code"), [("pip", 403, 0), ("pip", 404, 0), ("uv", 403, 3)])
def test_only_to_pip_does_403_mean_that_the_name_is_absent(make_venv, public, private, tool, status, code):
    private.faults["/simple/inhouse/"] = [status]
    words = ("inhouse", "--extra-index-url", private.index)
    assert ("--skip-index" in str(resolve(make_venv(pip=tool == "pip"), *words, status=code))) == bool(code)


def test_the_users_own_wheels_serve_while_the_index_is_down(make_venv, public, pure, links):
    pure("inhouse", "1.0")
    public.faults["/simple/inhouse/"] = [503]
    assert resolve(make_venv(pip=True), "inhouse", "-f", links)["resolutions"][0]["version"] == "1.0"


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_a_build_requirement_is_not_taken_either(make_venv, public, private, tmp_path, tool):
    venv, folder = make_venv(pip=tool == "pip"), project(tmp_path / "tiny", ["inhouse"], "import inhouse")
    private.faults["/simple/inhouse/"] = [503] * 20
    extra = {f"{tool.upper()}_EXTRA_INDEX_URL": private.index}
    resolve(venv, folder, "--install", env=extra, status=3)
    assert not (tmp_path / "ran").exists()
    private.requests.clear()
    resolve(venv, folder, "--install", "--skip-index", private.index, env=extra, status=3)  # It has no hooks.
    assert (tmp_path / "ran").exists() and not private.requests


@pytest.mark.parametrize(
    ("rule", "login", "needed", "works"),
    [("always", "", None, False), ("always", "me:pw", "me:pw", True), ("never", "me:pw", "me:pw", False)],
)
def test_authenticate_holds_as_it_does_for_uv(
    make_venv, public, tmp_path, monkeypatch, rule, login, needed, works
):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    public.login, venv = needed, make_venv()
    index = f'[[index]]\nname = "own"\nurl = "{public.index}"\ndefault = true\nauthenticate = "{rule}"\n'
    (tmp_path / "uv.toml").write_text(index)
    for part, value in zip(("USERNAME", "PASSWORD"), login.split(":"), strict=False):
        if value:
            monkeypatch.setenv(f"UV_INDEX_OWN_{part}", value)
    assert (venv.uv("install", "--dry-run", "inhouse", check=False).returncode == 0) == works
    resolve(venv, "inhouse", status=0 if works else 3)


@pytest.mark.parametrize("upstream", ["name", "url", "variables"])
def test_a_proxy_is_asked_in_place_of_its_index(
    make_venv, pure, public, private, tmp_path, monkeypatch, upstream
):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    allowed = pure("inhouse", "1.0")
    public.publish(allowed), private.publish(allowed)
    text = f'[[index]]\nname = "up"\nurl = "{public.index}"\ndefault = true\n'
    text += f'artifact-base-url = "{public.url}/files/"\n'
    if upstream == "variables":
        monkeypatch.setenv("UV_PROXY_INDEX", f"corp={private.index}")
        monkeypatch.setenv("UV_PROXY_INDEX_CORP_PROXY_FOR", "up")
        monkeypatch.setenv("UV_PROXY_INDEX_CORP_ARTIFACT_BASE_URL", f"{private.url}/files/")
    else:
        text += f'[[proxy-index]]\nname = "corp"\nurl = "{private.index}"\n'
        text += f'artifact-base-url = "{private.url}/files/"\n'
        text += f'proxy-for = "{"up" if upstream == "name" else public.index}"\n'
    (tmp_path / "uv.toml").write_text(text)
    venv = make_venv()
    resolve(venv, "inhouse", "--install")
    assert venv.uv("freeze").stdout == "inhouse==1.0\n"
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "a"\nversion = "1"\ndependencies = ["inhouse"]\n'
    )
    run(UV, "lock", "--python", venv.python)
    assert public.url in (tmp_path / "uv.lock").read_text()
    abi_pin("check", "uv.lock", env={"ABI_PIN_HOME": tmp_path / "cold"})
    assert not public.requests


def test_uv_has_the_last_word_on_an_index_but_not_on_find_links(make_venv, public, pure, links, tmp_path):
    """abi-pin does not read `artifact-base-url`, for which uv refuses this proxy's files."""
    (tmp_path / "uv.toml").write_text(
        f'[[index]]\nname = "up"\nurl = "{public.url}/up"\nartifact-base-url = "{public.url}/up/"\n'
        f'[[proxy-index]]\nname = "corp"\nurl = "{public.index}"\nproxy-for = "up"\n'
        f'artifact-base-url = "{public.url}/elsewhere/"\n'
    )
    venv = make_venv()
    assert venv.uv("install", "--dry-run", "inhouse", check=False).returncode
    before = venv.contents()
    resolve(venv, "inhouse")
    assert "uv would not take" in resolve(venv, "inhouse", "--install", status=3)["error"]["message"]
    assert venv.contents() == before and not (tmp_path / "ran").exists()
    pure("local", "1.0")
    said = abi_pin("resolve", "local", "--install", "-f", links, "--python", venv.python).stderr
    assert "--dry-run" not in said


def test_uv_confirms_with_a_packages_own_index_and_a_files_index(make_venv, pure, public, private, tmp_path):
    private.publish(pure("own", "1.0")), private.publish(pure("listed", "1.0a1"))
    (tmp_path / "pyproject.toml").write_text(
        f'[tool.uv.sources]\nown = {{ index = "own" }}\n'
        f'[[tool.uv.index]]\nname = "own"\nurl = "{private.index}"\nexplicit = true\n'
    )
    venv = make_venv()
    said = abi_pin("resolve", "own", "inhouse", "--install", "--python", venv.python).stderr
    assert said.count("--dry-run") == 1
    (tmp_path / "pyproject.toml").unlink()
    (tmp_path / "r.txt").write_text(f"--extra-index-url {private.index}\n-f ./links\nlisted\n")
    (tmp_path / "links/listed-1.0a1-py3-none-any.whl").unlink()
    resolve(venv, "-r", "r.txt", "--pre", "--install")
    assert venv.uv("freeze").stdout.split() == ["inhouse==9.0", "listed==1.0a1", "own==1.0"]


KERNELS = ["Summary: GPU kernels", "Home-page: https://forge.example/lab/addon"]
SERIES = ["Summary: Splits a series", "Home-page: https://forge.example/other/addon"]


@pytest.fixture
def from_file(make_venv, toy, public, tmp_path):
    """An `addon` that does not fit its torch, and that pip installed from a file."""
    venv = make_venv("2.5.1", pip=True)
    files = {
        "addon/__init__.py": "",
        "addon/models.py": "",
        "addon/_C.so": toy.extension(tmp_path / "_C.so", "2.13.0"),
    }
    venv.pip("install", "--no-deps", make_wheel(tmp_path / "own", "addon", "1.0", files, headers=KERNELS))
    return venv


@pytest.mark.parametrize(
    ("headers", "modules", "is_replaced"),
    [
        (SERIES, ["segments"], False),
        (SERIES, ["models", "_C"], False),
        ([], ["segments"], False),
        (SERIES[:1], ["models", "_C"], False),
        ([], ["models", "_C"], True),
        (KERNELS[:1], [], True),
        (["Project-URL: Issues, https://forge.example/lab/addon/issues"], [], True),
    ],
)
def test_only_the_same_project_repairs_one_from_a_file(
    from_file, public, links, headers, modules, is_replaced
):
    files = {f"addon/{name}.py": "x = 1" for name in ("__init__", *modules)}
    public.publish(make_wheel(links, "addon", "2.0", files, headers=headers, tag="py3-none-any"))
    where = ("--python", from_file.python, "--index-url", public.index)
    problem, *_ = report("doctor", *where, status=1)["problems"]
    done = typed(f"{problem['fix']} --yes --json", status=0 if is_replaced else 1)
    assert (from_file.site / "addon-2.0.dist-info").exists() == is_replaced
    assert is_replaced or "same project" in json.loads(done.stdout)["obstacles"][0]["detail"]


def test_a_namesake_comes_only_with_its_name_and_its_index(from_file, public, pure, links):
    public.publish(
        make_wheel(links, "addon", "2.0", {"addon.py": "x = 1"}, headers=SERIES, tag="py3-none-any")
    )
    public.publish(pure("app", "1.0", ["addon>=2"]))
    assert "same project" in resolve(from_file, "addon", "--install", status=1)["resolutions"][0]["reason"]
    resolve(from_file, "app", "--install", "--index-url", public.index, status=1)
    assert (from_file.site / "addon-1.0.dist-info").exists()
    resolve(from_file, "addon", "--install", "--index-url", public.index)
    assert (from_file.site / "addon-2.0.dist-info").exists()


def test_a_reinstall_takes_no_namesake_of_the_same_version(make_venv, public, links, tmp_path):
    venv, files = make_venv(), {"addon/__init__.py": "", "addon/models.py": "#"}
    own = make_wheel(tmp_path, "addon", "1.0", files, headers=KERNELS)
    venv.uv("install", own)
    own.unlink(), (venv.site / "addon/models.py").unlink()
    public.publish(make_wheel(links, "addon", "1.0", {"addon/other.py": ""}, headers=SERIES))
    (problem,) = report("doctor", "--python", venv.python, status=1)["problems"]
    assert "same project" in typed(f"{problem['fix']} --yes", status=1).stdout


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("source", ["path", "url", "find-links"])
def test_what_abi_pin_itself_took_from_elsewhere_is_guarded_too(
    make_venv, public, private, links, tool, source
):
    venv, headers = make_venv(pip=tool == "pip"), KERNELS if source == "find-links" else ()
    own = make_wheel(links, "addon", "1.0", {"addon/__init__.py": "", "addon/models.py": ""}, headers=headers)
    asked = {"path": [own], "url": [private.url + private.publish(own)], "find-links": ["addon", "-f", links]}
    resolve(venv, *asked[source], "--install")
    assert ("addon @ " in venv.uv("freeze").stdout) == (source != "find-links")
    public.publish(make_wheel(links, "addon", "2.0", {"addon/__init__.py": ""}, headers=SERIES))
    assert "same project" in resolve(venv, "addon>1", "--install", status=1)["resolutions"][0]["reason"]
    venv.uv("uninstall", "addon")
    assert not list(venv.site.glob("addon*"))


def test_a_dry_run_does_not_ask_a_backend_for_its_version(make_venv, tmp_path):
    folder = project(tmp_path / "tiny", [], f"open({str(tmp_path / 'ran')!r}, 'w')\nraise SystemExit(1)")
    with open(folder / "pyproject.toml", "a") as file:
        file.write('[tool.abi-pin]\nname = "tiny"\n[tool.abi-pin.components.torch]\n')
        file.write('framework = "torch"\nbuilder = "pep517"\n')
    venv = make_venv("2.5.1")
    (answer,) = resolve(venv, folder, "--no-index")["resolutions"]
    assert (answer["action"], answer["version"]) == ("build", None) and not (tmp_path / "ran").exists()
    resolve(venv, folder, "--no-index", "--install", status=3)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("how", ["options", "file", "wheel"])
def test_a_fix_of_resolve_asks_the_same_places(make_venv, public, release, links, tmp_path, how):
    wheel, venv = release("inhouse", "1.0", "2.5.1"), make_venv("2.5.1", pip=True)
    (tmp_path / "r.txt").write_text(f"--no-index\n-f {links}\ninhouse\n")
    asked = {"options": ("inhouse", "--no-index", "-f", links), "file": ("-r", "r.txt"), "wheel": (wheel,)}
    typed(resolve(venv, *asked[how], status=1)["resolutions"][0]["fix"])
    assert (venv.site / "inhouse-1.0.dist-info").exists() and not public.asked_for("/simple/inhouse/")


def test_the_commands_of_doctor_keep_the_places_and_no_secret(make_venv, public, release, private, tmp_path):
    venv = make_venv("2.5.1").unpack(release("inhouse", "1.0", "2.13.0", folder=tmp_path))
    where = ("--python", venv.python, "--index-url", private.index.replace("://", "://me:s3cret/x@"))
    shown = f"--index-url '{private.index.replace('://', '://****@')}'"
    said = abi_pin("doctor", *where, status=1).stdout
    commands = [line for line in said.splitlines() if "abi-pin " in line]
    assert len(commands) == 2 and all(shown in line for line in commands) and "s3cret" not in said
