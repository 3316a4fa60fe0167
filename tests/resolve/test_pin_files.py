import pytest

from abi_pin import InputError
from abi_pin.commands.drift import drift as drift_from
from abi_pin.core.environment import Environment
from support.cli import abi_pin, report
from support.installing import with_dependencies

pytestmark = pytest.mark.usefixtures("own_settings")


@pytest.fixture
def pinned(make_venv, release, pure, toy, links, tmp_path):
    toy.wheel(links, "2.5.1"), toy.wheel(links, "2.7.1"), pure("imaging", "1.0")
    release("vision", "2.0", "2.7.1", ["torch==2.7.1"])
    release("vision", "1.0", "2.5.1", ["torch==2.5.1", "imaging"])
    path = tmp_path / "pins.txt"
    abi_pin(
        "resolve", "vision", "--no-index", "-f", links, "--pin", path, "--python", make_venv("2.5.1").python
    )
    return path


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_pip_and_uv_rebuild_the_environment_from_it(make_venv, pinned, installer):
    venv = make_venv(pip=True)
    getattr(venv, installer)("install", "--no-index", "--require-hashes", "-r", pinned)
    assert (
        venv.run("import vision, imaging, torch; print(vision.apply(20), torch.__version__)").stdout
        == "41 2.5.1\n"
    )
    assert report("doctor", "--pin", pinned, "--python", venv.python)["problems"] == []


def test_a_changed_file_fails_its_hash(make_venv, pinned, pure):
    pure("imaging", "1.0", ["torch"])
    assert "hash" in make_venv().uv("install", "--no-index", "-r", pinned, check=False).stderr.lower()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_drift(make_venv, pinned, toy, encoding):
    venv = make_venv()
    venv.uv("install", "--no-index", "-r", pinned)
    pinned.write_bytes(pinned.read_text().replace("\n", "\r\n").encode(encoding))

    def drift():
        return [
            (each.subject, each.kind) for each in drift_from(str(pinned), Environment.locate(venv.python))
        ]

    assert drift() == []
    toy.install(venv, "2.5.1", cxx11=True)
    assert drift() == [("torch", "cxx11-abi")]
    toy.install(venv, "2.7.1")
    venv.uv("uninstall", "imaging")
    assert drift() == [("imaging", "not-built"), ("torch", "framework-version")]


def test_what_was_built_here_is_pinned_by_its_own_hash(make_venv, wheelhouse, toy, links, tmp_path):
    toy.wheel(links, "2.7.1")
    first, path = with_dependencies(make_venv("2.7.1")), tmp_path / "pins.txt"
    arguments = [
        "resolve",
        "toyext",
        "--no-index",
        "-f",
        wheelhouse,
        "-f",
        links,
        "--pin",
        path,
        "--python",
        first.python,
    ]
    assert "--install" in abi_pin(*arguments, status=1).stderr
    assert not path.exists()
    abi_pin(*arguments, "--install")
    second = with_dependencies(make_venv())
    second.pip("install", "--no-index", "-r", path)
    variables = {"ABI_PIN_NO_BUILD": "1", "ABI_PIN_HOME": tmp_path / "other"}
    assert (
        second.run("import toyext.torch as t; print(t.variant)", env=variables).stdout
        == "torch2.7.cxx11abi1.cpu\n"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# abi-pin: format 2\nx==1\n", "format 2"),
        (b"\xff\x00\x80", "not text"),
        (b"x === ", "not a requirement"),
        (b"", "no package"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, cause):
    (tmp_path / "pins.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        drift_from(str(tmp_path / "pins.txt"), Environment.current())
