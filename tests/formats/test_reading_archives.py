"""Damaged and hostile archives: the only outcomes are an answer and a clear refusal."""

import bz2
import gzip
import json
import random
import struct
import tarfile
import zipfile
from collections import Counter

import pytest
import zstandard

from abi_pin.core.errors import InputError
from abi_pin.examine.judge import judge
from abi_pin.formats import archives
from abi_pin.formats.opening import archived_files, open_package
from abi_pin.formats.sdist import read_pkg_info, unpack_sdist
from abi_pin.formats.wheel import WheelArchive
from support.cli import refusal
from support.conda_packages import make_conda_package, tar
from support.judging import world_of
from support.wheels import make_wheel

INDEX = ("info/index.json", json.dumps({"name": "ext", "version": "1"}))


@pytest.fixture(scope="module")
def library(toy, tmp_path_factory):
    return toy.extension(tmp_path_factory.mktemp("library") / "_C.so", "2.5.1", arguments=["-s"])


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.choice(
            [chance.randrange(len(data)), -chance.randint(1, min(400, len(data))), chance.randrange(60)]
        )
        data[at] = chance.choice([0, 255, data[at] ^ 1, chance.randrange(256)])
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.1 else data)


def outcomes(paths, host):
    found = Counter()
    for path in paths:
        try:
            with open_package(path) as package:
                verdict = judge(package, host)
            json.dumps(verdict.to_json())
            found[verdict.verdict] += 1
        except InputError as error:
            assert path.name in str(error) and "\n" not in str(error)
            found["refused"] += 1
    return found


@pytest.mark.parametrize("suffix", [".whl", ".conda", ".tar.bz2"])
def test_a_mutated_archive(make_venv, library, tmp_path, suffix):
    if suffix == ".whl":
        path = make_wheel(tmp_path, "ext", "1", {"ext/_C.so": library}, requires=["torch==2.5.1"])
    else:
        path = make_conda_package(tmp_path, "ext", "1", {"lib/_C.so": library}, suffix=suffix)
    original, chance = path.read_bytes(), random.Random(suffix)

    def mutants():
        for _ in range(700):
            path.write_bytes(mutated(original, chance))
            yield path

    assert outcomes(mutants(), world_of(make_venv("2.5.1")))["refused"] > 200


def test_mutated_content_in_a_sound_archive(make_venv, library, tmp_path):
    """Checksums stop most damage early. This gets past them, to the tar reader and the link check."""
    chance, path = random.Random(0), tmp_path / "ext-1-0.tar.bz2"
    index = json.dumps(
        {"name": "ext", "version": "1", "depends": ["pytorch >=2.5,<2.6.0a0", "python 3.*"]}
    ).encode()
    elf = library.read_bytes()

    def mutants():
        for turn in range(900):
            members = [
                ("info/index.json", mutated(index, chance) if turn % 6 == 0 else index),
                ("lib/_C.so", mutated(elf[:3000], chance).ljust(3000) + elf[3000:] if turn % 6 > 1 else elf),
            ]
            path.write_bytes(
                bz2.compress(mutated(tar(members), chance) if turn % 6 == 1 else tar(members), 1)
            )
            yield path

    found = outcomes(mutants(), world_of(make_venv("2.5.1")))
    assert min(found[each] for each in ("refused", "compatible", "incompatible")) > 50, found


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("suffix", [".whl", ".conda", ".tar.bz2"])
@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["../x.so"], "escape"),
        (["/etc/x.so"], "escape"),
        (["a/../../x"], "escape"),
        (["a/x.so", "a/./x.so"], "two members"),
    ],
)
def test_bad_names(tmp_path, suffix, names, words):
    if suffix == ".whl":
        path = make_wheel(tmp_path, "ext", "1", dict.fromkeys(names, "x"))
    else:
        path = make_conda_package(tmp_path, "ext", "1", dict.fromkeys(names, "x"), suffix=suffix)
    with pytest.raises(InputError, match=words):
        open_package(path)


def test_a_wheel_is_unpacked_as_it_is_installed(tmp_path):
    files = {"ext/a.py": "", "ext-1.data/platlib/b.py": "", "ext-1.data/scripts/run": ""}
    path = make_wheel(tmp_path, "ext", "1", {**files, f"ext-1.data/purelib/{tmp_path}/c.py": ""})
    with WheelArchive(str(path)) as wheel:
        wheel.unpack(str(tmp_path / "site"))
    assert (tmp_path / "site/ext/a.py").exists() and (tmp_path / "site/b.py").exists()
    assert not (tmp_path / "c.py").exists() and not list(tmp_path.rglob("run"))
    with open_package(path) as package:
        assert ("prefix", "bin/run") in [(root, name) for root, name, _ in archived_files(package)]


def test_a_bundled_dist_info_is_not_the_wheels_own(tmp_path):
    path = make_wheel(tmp_path, "ext", "1", {"ext_more-2.dist-info/METADATA": "Name: ext-more"})
    with path.open("rb") as stream, WheelArchive(path.name, stream) as wheel:
        assert b"Name: ext\n" in wheel.metadata()
        with pytest.raises(InputError, match="exactly one"):
            wheel.metadata(alone=True)


def sdist_of(folder, members):
    path = folder / "ext-1.tar.gz"
    path.write_bytes(gzip.compress(tar(members)))
    (folder / "out").mkdir()
    return str(path), str(folder / "out")


def test_an_sdist_keeps_its_links(tmp_path):
    members = [("./ext-1/docs/about", ("link", "../PKG-INFO")), ("./ext-1/PKG-INFO", "Name: ext")]
    path, out = sdist_of(tmp_path, members)
    assert unpack_sdist(path, out) == f"{out}/ext-1"
    assert (tmp_path / "out/ext-1/docs/about").read_text() == "Name: ext"
    with open(path, "rb") as stream:
        assert read_pkg_info(path, stream) == b"Name: ext"


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([("ext-1/../../x", "")], "would escape"),
        ([("ext-1/up", ("link", "../..")), ("ext-1/up/x", "")], "leads out of it"),
        ([("ext-1/a/b", ""), ("ext-1/a", ("link", "c"))], "replaces a member"),
        ([("ext-1/a", ""), ("other/a", "")], "exactly one folder"),
    ],
)
def test_a_bad_sdist(tmp_path, members, words):
    with pytest.raises(InputError, match=words):
        unpack_sdist(*sdist_of(tmp_path, members))
    assert not (tmp_path / "x").exists()


def claiming(size, kind=tarfile.REGTYPE):
    header = tarfile.TarInfo("lib/libbig.so")
    header.size, header.type = size, kind
    return header.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (claiming(9 << 30), "larger than 8 GiB"),
        (claiming(1 << 30), "200 times"),
        (claiming(1 << 30, tarfile.GNUTYPE_LONGNAME) + bytes(8 << 20), "belongs to no member"),
        (tar([INDEX]) + bytes(8 << 20), "belongs to no member"),
    ],
    ids=["size", "ratio", "long name", "endless padding"],
)
def test_a_tar_header_is_refused_before_its_content_is_read(tmp_path, stream, words):
    path = tmp_path / "ext-1-0.conda"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("info-ext.tar.zst", zstandard.compress(tar([INDEX])))
        archive.writestr("pkg-ext.tar.zst", zstandard.compress(stream))
    with pytest.raises(InputError, match=words):
        open_package(path)


def test_a_zip_bomb(tmp_path):
    path = make_wheel(tmp_path, "ext", "1", {"ext/_C.so": bytes(80 << 20)})
    assert "more than 200 times its size" in refusal("check", path)


def test_a_member_cannot_unpack_to_more_than_it_declares(tmp_path):
    path = make_wheel(tmp_path, "ext", "1", {"ext/_C.so": bytes(1 << 20)})
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 1 << 20), struct.pack("<I", 64)))
    assert "damaged archive" in refusal("check", path)


def test_too_many_members(tmp_path):
    path = make_wheel(tmp_path, "ext", "1", {})
    with zipfile.ZipFile(path, "a") as wheel:
        for number in range(archives.MOST_MEMBERS):
            wheel.writestr(str(number), b"")
    assert "more than 200,000 members" in refusal("check", path)


def test_a_real_sized_library_is_within_the_limits():
    census = archives.Census("torch.whl", 900 << 20)
    assert census.admit("torch/lib/libtorch_cuda.so", 2 << 30, 500 << 20) == "torch/lib/libtorch_cuda.so"


def test_a_large_member_is_not_held_in_memory(make_venv, library, tmp_path):
    padded = library.read_bytes() + random.Random(0).randbytes(1 << 20) * 50
    with open_package(make_conda_package(tmp_path, "ext", "1", {"lib/_C.so": padded})) as package:
        assert package.binaries[0].open().data.size() == len(padded)  # Only a file's mapping has a size.
        assert judge(package, world_of(make_venv("2.5.1"))).binaries[0].loads


def test_targets_that_are_not_what_they_seem(tmp_path, library):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.so").write_text("version https://example.invalid/lfs")
    (tmp_path / "cut.so").write_bytes(library.read_bytes()[:-500])
    (tmp_path / "x-1-py3-none-any.whl").write_text("<html>")
    (tmp_path / "x-1.tar.gz").write_text("")
    with zipfile.ZipFile(tmp_path / "y-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("y.py", "")
    for name, words in {
        "empty": "holds no shared object",
        "text.so": "not an ELF file",
        "cut.so": "truncated",
        "x-1-py3-none-any.whl": "damaged archive",
        "y-1-py3-none-any.whl": "not a wheel",
        "x-1.tar.gz": "source archive",
        "absent.whl": "does not exist",
    }.items():
        assert words in refusal("check", tmp_path / name)
    assert "neither a file nor a package" in refusal("check", "no-such-name")
