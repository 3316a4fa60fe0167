"""Resolving packages that know nothing of abi-pin."""

import json
import zipfile

import pytest

from abi_pin.core.variants.manifest import file_sha256
from support.cli import abi_pin, report
from support.installing import serving
from support.toy import compile_library
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")


@pytest.fixture
def resolve(links):
    def call(venv, *arguments, **options):
        data = report("resolve", *arguments, "--no-index", "-f", links, "--python", venv.python, **options)
        return {each["name"]: each for each in (*data["dependencies"], *data["resolutions"])}

    return call


def reasons(resolution):
    return "\n".join(f"{each['candidate']}: {each['reason']}" for each in resolution["rejected"])


def test_walks_back_to_the_release_that_fits_and_installs_it(make_venv, release, pure, resolve):
    release("vision", "3.0", "2.13.0", ["torch==2.13.0"])
    release("vision", "2.0", "2.7.1", ["torch>=2", "imaging"])
    release("vision", "1.0", "2.5.1", ["torch==2.5.1", "imaging<2"])
    pure("imaging", "1.0"), pure("imaging", "2.0")
    venv = make_venv("2.5.1")
    torch = venv.snapshot("torch")
    found = resolve(venv, "vision", "--install")
    assert (found["vision"]["action"], found["vision"]["version"]) == ("pick", "1.0")
    assert "requires torch==2.13.0" in reasons(found["vision"])
    assert "vision-2.0-py3-none-linux" in reasons(found["vision"])
    assert venv.run("import vision, imaging; print(vision.apply(20), imaging.version)").stdout == "41 1.0\n"
    assert venv.snapshot("torch") == torch
    assert "vision==1.0" in venv.uv("freeze").stdout.split()
    assert resolve(venv, "vision", "--install")["vision"]["action"] == "keep"


def test_a_broken_installed_release_is_replaced(make_venv, release, resolve):
    venv = make_venv("2.5.1")
    venv.uv("install", "--no-deps", release("vision", "2.0", "2.7.1", ["torch"]))
    release("vision", "1.0", "2.5.1", ["torch==2.5.1"])
    assert "vision 2.0 (installed): incompatible" in reasons(resolve(venv, "vision", "--install")["vision"])
    assert venv.run("import vision; print(vision.version)").stdout == "1.0\n"


def test_a_cuda_build_is_not_picked_for_a_cpu_framework(make_venv, release, resolve):
    release("vision", "1.0", "2.13.0", ["torch==2.13.0"], cuda="13.0")
    vision = resolve(make_venv("2.13.0"), "vision", "--install", status=1)["vision"]
    assert vision["action"] == "none"
    assert "libtorch_cuda.so" in reasons(vision)


def test_unproven_is_picked_only_when_allowed(make_venv, release, resolve):
    release("ops", "1.0", "2.5.1", ["torch<3"])
    venv = make_venv("2.5.1")
    assert "--allow-unproven" in resolve(venv, "ops", status=1)["ops"]["fix"]
    assert resolve(venv, "ops", "--allow-unproven")["ops"]["action"] == "pick"


def test_a_pin_on_another_patch_is_a_last_resort_that_leaves_the_framework(
    make_venv, release, resolve, toy, links
):
    toy.wheel(links, "2.5.0")
    release("ops", "2.0", "2.5.1", ["torch==2.5.0"])
    venv = make_venv("2.5.1")
    assert resolve(venv, "ops", "--install")["ops"]["version"] == "2.0"
    assert venv.run("import torch; print(torch.__version__)").stdout == "2.5.1\n"
    release("ops", "1.0", "2.5.1", ["torch==2.5.1"])
    assert resolve(make_venv("2.5.1"), "ops")["ops"]["version"] == "1.0"


def test_native_code_that_links_no_framework_needs_no_proof(make_venv, links, tmp_path, resolve):
    library = compile_library(tmp_path / "libbits.so", 'extern "C" int bits() { return 8; }')
    make_wheel(links, "bits", "1.0", {"bits/libbits.so": library}, requires=["torch>=2"])
    assert resolve(make_venv("2.5.1"), "bits")["bits"]["action"] == "pick"


def test_an_old_pure_release_is_no_answer(make_venv, release, pure, resolve):
    release("text", "0.18", "2.7.1", ["torch==2.7.1"])
    pure("text", "0.6", ["torch"])
    venv = make_venv("2.5.1")
    text = resolve(venv, "text", status=1)["text"]
    assert text["would_work_with"] == ["torch 2.7"]
    assert "pure Python" in reasons(text)
    assert resolve(venv, "text==0.6")["text"]["action"] == "pick"


@pytest.mark.parametrize("pattern", ["+cu12torch{}.{}cxx11abi{}", "+pt{}{}cpu"])
def test_labels_are_hints_and_symbols_decide(make_venv, release, resolve, pattern):
    def version(base, minor, flag):
        return (base + pattern.format(2, minor, flag)).lower()

    release("attn", version("2.0", 7, "TRUE"), "2.7.1")
    release("attn", version("2.0", 5, "FALSE"), "2.7.1")  # This label lies.
    release("attn", version("1.0", 5, "FALSE"), "2.5.1")
    attn = resolve(make_venv("2.5.1", cuda="12.4"), "attn")["attn"]
    assert attn["version"] == version("1.0", 5, "FALSE")
    assert [each["examined"] for each in attn["rejected"]] == [False, True]


def test_requirements_resolve_together(make_venv, release, pure, resolve):
    release("audio", "2.0", "2.5.1", ["torch==2.5.1", "shared>=2"])
    release("audio", "1.0", "2.5.1", ["torch==2.5.1", "shared"])
    release("vision", "1.0", "2.5.1", ["torch==2.5.1", "shared<2"])
    pure("shared", "1.0"), pure("shared", "2.0")
    venv = make_venv("2.5.1")
    found = resolve(venv, "audio", "vision")
    assert {name: each["version"] for name, each in found.items()} == {
        "audio": "1.0",
        "vision": "1.0",
        "shared": "1.0",
    }
    assert "conflicts" in reasons(found["audio"])
    assert "vision 1.0 requires shared<2" in resolve(venv, "audio>=2", "vision", status=1)["audio"]["reason"]


def test_a_dependency_behind_an_extra_is_checked_by_its_symbols_too(make_venv, release, pure, resolve):
    pure("models", "1.0", ["torch", "vision; extra == 'images'"])
    release("vision", "2.0", "2.7.1")
    release("vision", "1.0", "2.5.1", ["torch==2.5.1"])
    venv = make_venv("2.5.1")
    assert resolve(venv, "models[images]")["vision"]["version"] == "1.0"
    assert "vision" not in resolve(venv, "models")


def test_a_library_may_come_with_a_dependency(make_venv, toy, links, tmp_path, resolve):
    codec = compile_library(tmp_path / "libcodec.so", 'extern "C" int codec() { return 1; }')
    make_wheel(links, "codec", "1.0", {"codec/libcodec.so": codec})
    library = toy.extension(tmp_path / "_C.so", "2.5.1", arguments=[codec, "-Wl,-rpath,$ORIGIN/../codec"])
    make_wheel(links, "video", "1.0", {"video/_C.so": library}, requires=["torch==2.5.1", "codec"])
    assert resolve(make_venv("2.5.1"), "video", "--install")["video"]["action"] == "pick"


def test_the_framework_and_what_it_pins_are_never_changed(make_venv, toy, links, pure, resolve):
    toy.wheel(links, "2.7.1")
    venv = make_venv("2.5.1")
    with open(venv.site / "torch-2.5.1.dist-info/METADATA", "a") as file:
        file.write("Requires-Dist: blas==1.0\n")
    pure("blas", "1.0"), pure("blas", "2.0"), pure("greedy", "1.0", ["blas>=2"])
    assert resolve(venv, "torch==2.7.1", "--install", status=1)["torch"]["action"] == "none"
    assert "torch requires blas==1.0" in resolve(venv, "greedy", "--install", status=1)["greedy"]["reason"]
    assert sorted(path.name for path in venv.site.iterdir()) == ["torch", "torch-2.5.1.dist-info"]


def test_a_framework_is_installed_only_when_asked_for(make_venv, toy, links, release, resolve):
    toy.wheel(links, "2.5.1")
    release("vision", "2.0", "2.7.1", ["torch==2.7.1"])
    release("vision", "1.0", "2.5.1", ["torch==2.5.1"])
    venv = make_venv()
    assert "not installed" in resolve(venv, "vision", "--install", status=1)["vision"]["reason"]
    found = resolve(venv, "torch", "vision", "--install")
    assert [(found[name]["action"], found[name]["version"]) for name in ("torch", "vision")] == [
        ("pick", "2.5.1"),
        ("pick", "1.0"),
    ]


def test_pips_constraints_hold(make_venv, pure, resolve, tmp_path):
    pure("tool", "1.0"), pure("tool", "2.0")
    (tmp_path / "held.txt").write_text("# a comment\ntool<2\n")
    assert (
        resolve(make_venv(pip=True), "tool", env={"PIP_CONSTRAINT": tmp_path / "held.txt"})["tool"]["version"]
        == "1.0"
    )


def test_an_index_page_saves_downloads(make_venv, release, tmp_path):
    page = tmp_path / "simple/vision"
    stated = {
        "5.0": ("2.5.1", 'data-yanked="it crashes"'),
        "4.0": ("2.5.1", 'data-requires-python="&gt;=4"'),
        "3.0": ("2.13.0", ""),
        "2.0": ("2.5.1", ""),
    }
    anchors = []
    for version, (torch, attribute) in stated.items():
        wheel = release("vision", version, torch, [f"torch=={torch}"], folder=page)
        with zipfile.ZipFile(wheel) as archive:
            (page / f"{wheel.name}.metadata").write_bytes(
                archive.read(f"vision-{version}.dist-info/METADATA")
            )
        anchors.append(f'<a href="{wheel.name}#sha256={file_sha256(wheel)}" {attribute}>{wheel.name}</a>')
    (page / "index.html").write_text("\n".join(anchors))
    venv = make_venv("2.5.1", pip=True)
    with serving(tmp_path) as (url, asked):
        (venv.prefix / "pip.conf").write_text(f"[global]\nindex-url = {url}/simple\n")
        settings = {"PIP_CONFIG_FILE": venv.prefix / "pip.conf"}
        (vision,) = report("resolve", "vision", "--python", venv.python, env=settings)["resolutions"]
        downloads = {path.split("-")[1] for path in asked if path.startswith("GET") and path.endswith(".whl")}
        (yanked,) = report("resolve", "vision==5.0", "--python", venv.python, env=settings)["resolutions"]
    assert (vision["version"], downloads, yanked["version"]) == ("2.0", {"2.0"}, "5.0")
    for cause in ("it crashes", "Python >=4", "torch==2.13.0"):
        assert cause in reasons(vision)


def test_credentials_are_neither_shown_nor_pinned(make_venv, release, tmp_path, home):
    release("vision", "1.0", "2.5.1", ["torch==2.5.1"], folder=tmp_path / "simple/vision")
    venv = make_venv("2.5.1")
    with serving(tmp_path) as (url, _):
        index = url.replace("://", "://user:hunter2@") + "/simple"
        arguments = [
            "--index-url",
            index,
            "--python",
            venv.python,
            "--install",
            "--pin",
            tmp_path / "pins.txt",
        ]
        printed = json.dumps(report("resolve", "vision", *arguments))
    stored = [path.read_bytes() for root in (home, tmp_path) for path in root.rglob("*") if path.is_file()]
    assert "vision==1.0" in (tmp_path / "pins.txt").read_text()
    assert "hunter2" not in printed
    assert not any(b"hunter2" in content for content in stored if not content.startswith(b"\x7fELF"))


def test_a_wheel_is_judged_anew_when_a_library_changes(make_venv, release, links, toy):
    venv = make_venv("2.7.1")
    release("vision", "1.0", "2.7.1", ["torch==2.7.1"])
    arguments = ("resolve", "vision", "--no-index", "-f", links, "--python", venv.prefix)
    assert abi_pin(*arguments).stdout == "vision 1.0: would install torch2.7.cxx11abi1.cpu\n"
    library = "torch/lib/libtorch_cpu.so"
    (venv.site / library).write_bytes((toy.tree("2.5.1", True) / library).read_bytes())
    assert "incompatible" in abi_pin(*arguments, status=1).stdout
