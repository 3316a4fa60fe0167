import hashlib
import io
import json
import tarfile

import pytest

from abi_pin.database import catalog
from abi_pin.indexes.channels import Channels
from support.cli import abi_pin, refusal, report
from support.conda_packages import SUBDIR, make_conda_package
from support.server import Server
from support.toy import compile_library
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("offline")
SITE = "lib/python3.11/site-packages"


def members(tree):
    return {str(path.relative_to(tree)): path for path in sorted(tree.rglob("*")) if path.is_file()}


def added(*arguments):
    (build,) = report("db", "add", *arguments)["builds"]
    return build


def conda_package(folder, name, files, links=(), depends=(), number=0):
    index = {"name": name, "version": "2.13.0", "build": f"cpu_{number}", "build_number": number}
    index["depends"] = list(depends)
    path = folder / f"{name}-2.13.0-cpu_{number}.tar.bz2"
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:bz2") as archive:
        content = json.dumps(index).encode()
        header = tarfile.TarInfo("info/index.json")
        header.size = len(content)
        archive.addfile(header, io.BytesIO(content))
        for member, source in files.items():
            archive.add(source, member)
        for member, target in dict(links).items():
            header = tarfile.TarInfo(member)
            header.type, header.linkname = tarfile.SYMTYPE, target
            archive.addfile(header)
    return path, {**index, "subdir": SUBDIR, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


@pytest.fixture
def channel(toy, tmp_path):
    """The tiny framework, split and laid out as conda-forge does it."""
    torch, folder = toy.tree("2.13.0") / "torch", tmp_path / "channel"
    names = ("libc10.so", "libtorch_cpu.so")
    other = toy.tree("2.5.1") / "torch/lib"
    packages = [
        conda_package(
            folder / SUBDIR, "libtorch", {f"lib/{name}": other / name for name in names}, number=100
        ),
        conda_package(folder / SUBDIR, "libtorch", {f"lib/{name}": torch / "lib" / name for name in names}),
        conda_package(
            folder / SUBDIR,
            "pytorch",
            {f"{SITE}/torch/{name}": torch / name for name in ("__init__.py", "version.py")},
            {f"{SITE}/torch/lib/{name}": f"../../../../{name}" for name in names},
            ["libtorch 2.13.0.*", "python >=3.11"],
        ),
    ]
    (folder / "noarch").mkdir()
    (folder / "noarch/repodata.json").write_text('{"packages": {}}')
    repodata = {"info": {"subdir": SUBDIR}, "packages": {path.name: index for path, index in packages}}
    (folder / SUBDIR / "repodata.json").write_text(json.dumps(repodata))
    return folder


def test_a_wheel_and_its_installation_give_one_record(toy, make_venv, tmp_path):
    wheel = toy.wheel(tmp_path / "wheels", "2.5.1")
    first = added(wheel)
    assert first["artifact"] == {
        "filename": wheel.name,
        "sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(),
    }
    assert (first["added"], first["cxx11_abi"], first["source"]) == (True, False, "local")
    venv = make_venv("2.5.1")
    for again in (added(venv.prefix), added("--python", venv.python)):
        assert (again["id"], again["added"]) == (first["id"], False)
    abi_pin("db", "remove", first["id"])
    assert catalog.added() == []


def test_from_an_index_the_wheel_is_downloaded_once_and_deleted(toy, tmp_path, home):
    wheel = toy.wheel(tmp_path, "2.13.0")
    with Server() as server:
        server.publish(wheel)
        server.publish(toy.wheel(tmp_path, "2.13.0+cpu"))
        server.publish(toy.wheel(tmp_path, "2.5.1"))
        build = added("torch==2.13.0", "--index-url", server.index)
    assert build["artifact"]["sha256"] == hashlib.sha256(wheel.read_bytes()).hexdigest()
    assert catalog.find(build["id"]).exports("_ZN2at7noveltyEv")
    assert server.downloaded == ["torch-2.13.0"] and not list(home.rglob("*.whl"))


def test_a_yanked_release_is_taken_only_when_pinned(toy, tmp_path):
    with Server() as server:
        server.publish(toy.wheel(tmp_path, "2.13.0"), yanked=True)
        path = server.publish(toy.wheel(tmp_path, "2.5.1"))
        assert added("torch", "-i", server.index)["version"] == "2.5.1"
        assert added("torch==2.13.0", "-i", server.index)["version"] == "2.13.0"
        assert added(server.url + path, "--no-index")["added"] is False


def test_cuda_wheels_are_followed_through_extras(toy, tmp_path):
    folder = tmp_path / "wheels"
    runtime = compile_library(tmp_path / "libtoyrt.so.12", 'extern "C" void start_device() {}')
    deps = compile_library(tmp_path / "libtorch_global_deps.so", "", "-Wl,--no-as-needed", runtime)
    files = {**members(toy.tree("2.13.0", cuda="12.8")), "torch/lib/libtorch_global_deps.so": deps}
    requires = ["cuda-toolkit[rt]==12.8", "sympy", 'nvidia-other; platform_system == "Windows"']
    wheel = make_wheel(folder, "torch", "2.13.0", files, requires=requires)
    assert "--no-deps" in abi_pin("db", "add", wheel, "--no-index", status=1).stderr
    assert not catalog.find(added(wheel, "--no-deps")["id"]).exports("start_device")
    listed = ['nvidia-rt==12.8.*; extra == "rt"', 'nvidia-blas; extra == "blas"']
    make_wheel(folder, "cuda-toolkit", "12.8", {}, requires=listed, tag="py3-none-any")
    for version in ("12.8.1", "13.0"):
        make_wheel(folder, "nvidia-rt", version, {"nvidia/rt/lib/libtoyrt.so.12": runtime})
    record = catalog.find(added(wheel, "--no-index")["id"])
    assert record.exports("start_device")
    assert record.contents["companions"][-1]["filename"].startswith("nvidia_rt-12.8.1")


def test_a_conda_package_finds_its_other_half(channel):
    build = added(channel / SUBDIR / "pytorch-2.13.0-cpu_0.tar.bz2")
    assert (build["origin"], build["distribution"], build["cxx11_abi"]) == ("conda", "pytorch", True)
    files = catalog.find(build["id"]).files
    assert files["torch/lib/libc10.so"] is files["../../libc10.so"]
    assert added("pytorch=2.13", "--channel", channel)["id"] == build["id"]
    assert (
        "holds no framework"
        in abi_pin("db", "add", channel / SUBDIR / "libtorch-2.13.0-cpu_0.tar.bz2", status=2).stderr
    )


def test_a_conda_tensorflow_is_recorded_with_its_abseil(tmp_path):
    abseil = compile_library(tmp_path / "libabsl_status.so.2505", 'extern "C" void absl_status() {}')
    linking = ("-Wl,--no-as-needed", abseil, "-Wl,-rpath,$ORIGIN/../../..")
    framework = compile_library(tmp_path / "libtensorflow_framework.so.2", "void f() {}", *linking)
    files = {f"{SITE}/tensorflow/__init__.py": "", f"{SITE}/tensorflow/{framework.name}": framework}
    depends = ["libabseil * 0", "libabseil >=20250512,<20250513"]
    package = make_conda_package(tmp_path, "tensorflow-base", "2.19.1", files, depends=depends)
    make_conda_package(tmp_path, "libabseil", "20250512", {f"lib/{abseil.name}": abseil})
    make_conda_package(tmp_path, "libabseil", "20260107", {"lib/libabsl_status.so.2601": framework})
    assert catalog.find(added(package)["id"]).exports("absl_status")


@pytest.mark.parametrize("secret", ["login", "token"])
def test_a_private_channel_s_secret_is_neither_printed_nor_stored(channel, home, secret):
    with Server(login="me:s3cret" if secret == "login" else None) as server:
        root = "/team" if secret == "login" else "/t/s3cret/team"
        server.content = {f"{root}/{name}": path.read_bytes() for name, path in members(channel).items()}
        url = server.url.replace("://", "://me:s3cret@" if secret == "login" else "://") + root
        found = Channels([url]).files("pytorch")
        done = abi_pin("db", "add", "pytorch", "-c", url)
        failed = abi_pin("db", "add", "pytorch", "-c", f"{url}-absent", status=3)
    assert "s3cret" not in repr(found) + done.stdout + done.stderr + failed.stderr
    assert not any(b"s3cret" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_bad_sources_are_refused(toy, make_venv, tmp_path):
    whole = toy.wheel(tmp_path, "2.13.0").read_bytes()
    (tmp_path / "torch-1.0-py3-none-any.whl").write_bytes(whole[: len(whole) // 2])
    escaping = make_wheel(tmp_path, "torch", "2.0", {"../../../../../escaped/libc10.so": "x"})
    for source, status, words in [
        (tmp_path / "torch-1.0-py3-none-any.whl", 2, "damaged"),
        (escaping, 2, "escape"),
        (make_wheel(tmp_path, "other", "1.0", {"other/__init__.py": ""}), 2, "holds no framework"),
        (make_venv().prefix, 1, "no framework"),
        ("torch==99", 1, "no "),
    ]:
        assert words in abi_pin("db", "add", source, "--no-index", status=status).stderr.splitlines()[-1]
    for source in ("absent.whl", "numpy", "torch===", "torch@pip", str(tmp_path), "s3://bucket/x"):
        refusal("db", "add", source, "--no-index")
    assert catalog.added() == []
