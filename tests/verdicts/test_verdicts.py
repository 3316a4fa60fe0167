"""Each sort of package and of failure, compiled for real."""

import os

import pytest

from support import loader
from support.conda_packages import make_conda_package
from support.environments import Venv
from support.judging import library, verdict_of, words
from support.toy import compile_library
from support.wheels import make_wheel

MACHINE = os.uname().machine
STABLE = (
    'extern "C" long aoti_torch_scale(long);\nextern "C" long apply(long x) { return aoti_torch_scale(x); }'
)


@pytest.fixture(scope="module")
def torch(toy, tmp_path_factory):
    """`torch("2.7.1")` is an environment with that release, which no test may change."""
    made = {}

    def environment(*release):
        if release not in made:
            made[release] = toy.install(Venv.create(tmp_path_factory.mktemp("env")), *release)
        return made[release]

    return environment


@pytest.fixture(scope="module")
def ext(toy, tmp_path_factory):
    """`ext("2.7.1")` is an extension that was built against that release."""
    made = {}

    def extension(*release):
        if release not in made:
            made[release] = toy.extension(tmp_path_factory.mktemp("ext") / "_C.so", *release)
        return made[release]

    return extension


@pytest.fixture
def wheel(tmp_path):
    return lambda files, *requires, version="1", **more: make_wheel(
        tmp_path, "ext", version, files, requires=requires, **more
    )


@pytest.mark.parametrize(
    ("requires", "version", "expected", "said"),
    [
        (["torch==2.7.1"], "1", "compatible", "admits torch 2.7 and no other"),
        (["torch==2.7.0"], "1", "compatible", "an installer would replace torch 2.7.1"),
        ([], "1+cu12torch2.7cxx11abiTRUE", "unproven", "cuda12, but torch 2.7.1 is a cpu build"),
        ([], "1+pt27cpu", "compatible", "names torch 2.7"),
        (["torch==2.7.1"], "1+pt28cpu", "unproven", "says torch 2.8, not 2.7"),
        (["torch==2.8.0"], "1+pt27cpu", "unproven", "excludes torch 2.7.1"),
        (["torch>=2.7,<3"], "1", "unproven", "admits other versions too"),
        ([], "1", "unproven", "does not pin torch"),
    ],
)
def test_linking_is_not_enough(torch, ext, wheel, requires, version, expected, said):
    verdict = verdict_of(wheel({"ext/_C.so": ext("2.7.1")}, *requires, version=version), torch("2.7.1"))
    assert (verdict.verdict, verdict.frameworks) == (expected, ("torch",))
    assert said in words(verdict) and verdict.binaries[0].loads and verdict.binaries[0].cxx11_abi
    assert (verdict.fix is None) == (expected == "compatible")


@pytest.mark.parametrize(
    ("built", "installed", "kind", "said"),
    [
        (("2.7.1", False), ("2.7.1",), "cxx11-abi", "c10::greet(std::__cxx11::string const&)"),
        (("2.5.1", True), ("2.5.1",), "cxx11-abi", "_GLIBCXX_USE_CXX11_ABI=0"),
        (("2.5.1", True), ("2.7.1",), "framework-version", "another signature:\n  at::scale(long, bool)"),
        (
            ("2.7.1", None, "12.4"),
            ("2.7.1",),
            "cuda-mismatch",
            "it is a CUDA build, and torch 2.7.1 is a CPU build",
        ),
    ],
)
def test_evidence_never_overrules_the_link_check(torch, ext, wheel, built, installed, kind, said):
    environment = torch(*installed)
    verdict = verdict_of(wheel({"ext/_C.so": ext(*built)}, f"torch=={installed[0]}"), environment)
    assert (verdict.verdict, verdict.kind) == ("incompatible", kind)
    assert said in words(verdict)
    assert verdict.fix == f"abi-pin resolve ext --install --python {environment.prefix}"
    (real,) = loader.ask(environment.python, "torch", [ext(*built)]).values()
    assert list(verdict.binaries[0].missing_libraries) == real["missing_libraries"]
    assert real["missing_symbols"] in (None, list(verdict.binaries[0].missing_symbols))


def test_the_stable_abi(toy, torch, ext, wheel, tmp_path):
    stable = toy.extension(tmp_path / "stable.so", "2.13.0", source=STABLE)
    assert verdict_of(stable, torch("2.13.0")).verdict == "compatible"
    assert "a stable ABI that is newer than torch 2.7.1" in verdict_of(stable, torch("2.7.1")).summary
    assert verdict_of(wheel({"a.so": stable}, "torch>=2.14"), torch("2.13.0")).verdict == "unproven"
    assert verdict_of(wheel({"a.so": stable, "b.so": ext("2.7.1")}), torch("2.13.0")).verdict == "unproven"


def test_a_foreign_library_is_optional_until_nothing_loads(toy, torch, ext, wheel, tmp_path):
    codec = library(tmp_path / "libavcodec.so.60", defines=["av_open"])
    video = toy.extension(tmp_path / "video.so", "2.7.1", arguments=[codec])
    verdict = verdict_of(
        wheel({"ext/_C.so": ext("2.7.1"), "ext/video.so": video}, "torch==2.7.1"), torch("2.7.1")
    )
    assert [(each.severity, each.kind) for each in verdict.reasons][1:] == [("warning", "dependency-skew")]
    assert verdict.verdict == "compatible" and [each.loads for each in verdict.binaries] == [True, False]
    assert (
        verdict_of(wheel({"ext/video.so": video}, "torch==2.7.1"), torch("2.7.1")).verdict == "incompatible"
    )
    older = toy.extension(tmp_path / "older.so", "2.5.1", True, arguments=[codec])
    assert (
        verdict_of(wheel({"a.so": ext("2.7.1"), "b.so": older}, "torch==2.7.1"), torch("2.7.1")).kind
        == "framework-version"
    )


def test_another_cuda_major(toy, make_venv, wheel, tmp_path):
    environment = make_venv("2.13.0", cuda="13.0")
    ours = library(environment.site / "nvidia/cu13/lib/libcudart.so.13")
    library(environment.site / "torch/lib/libtorch_global_deps.so", needs=[ours])
    theirs = library(tmp_path / "libcudart.so.12")
    files = {"ext/_C.so": toy.extension(tmp_path / "_C.so", "2.13.0", cuda="13.0", arguments=[theirs])}
    verdict = verdict_of(wheel(files, "torch==2.13.0"), environment)
    assert verdict.kind == "cuda-mismatch" and "torch 2.13.0 brings libcudart.so.13" in verdict.summary
    requiring = wheel(files, "torch==2.13.0", "nvidia-cuda-runtime-cu12")
    assert "install nvidia-cuda-runtime-cu12" in verdict_of(requiring, environment).fix
    runtime = make_wheel(
        tmp_path, "nvidia-cuda-runtime-cu12", "12.4", {"nvidia/rt/lib/libcudart.so.12": theirs}
    )
    assert verdict_of(requiring, environment, runtime).verdict == "compatible"
    assert "Assumed: Its Python code loads libcudart.so.12" in words(
        verdict_of(requiring, environment.unpack(runtime))
    )


def test_the_driver_is_assumed(toy, torch, ext, wheel, tmp_path):
    driven = toy.extension(tmp_path / "gpu.so", "2.7.1", arguments=[library(tmp_path / "libnvidia-toy.so.1")])
    verdict = verdict_of(wheel({"a.so": ext("2.7.1"), "b.so": driven}, "torch==2.7.1"), torch("2.7.1"))
    assert verdict.verdict == "compatible" and "Assumed: NVIDIA's driver supplies" in words(verdict)


def test_a_symbol_that_is_exported_by_a_library_that_is_not_linked(torch, tmp_path):
    unlinked = compile_library(
        tmp_path / "op.so", "namespace at { long scale(long, bool); }\nlong f() { return at::scale(1, 1); }"
    )
    assert not loader.ask(torch("2.7.1").python, "torch", [unlinked])[str(unlinked)]["loads"]
    verdict = verdict_of(unlinked, torch("2.7.1"))
    assert (verdict.verdict, verdict.frameworks) == ("incompatible", ("torch",))
    assert "from libtorch_cpu.so: the symbol is exported, but its library is not linked" in verdict.summary


def test_a_leftover_that_the_package_never_opens(torch, ext, wheel, tmp_path):
    files = {
        "ext/_C.so": ext("2.7.1"),
        "ext/libchecks.so": library(tmp_path / "x.so", uses=["_ZN2at5scaleElb"]),
    }
    verdict = verdict_of(wheel(files, "torch==2.7.1"), torch("2.7.1"))
    assert verdict.verdict == "compatible" and verdict.reasons[1].severity == "warning"
    opened = {**files, "ext/__init__.py": "load('libchecks.so')"}
    assert verdict_of(wheel(opened, "torch==2.7.1"), torch("2.7.1")).verdict == "incompatible"


def test_the_abseil_namespace_is_named(make_venv, tmp_path):
    def source(release):
        return (
            f"namespace absl {{ inline namespace {release} {{ class Status; }} }}\n"
            + "namespace tensorflow { void Fail(const absl::Status*)"
        )

    framework = tmp_path / "libtensorflow_framework.so.2"
    compile_library(framework, source("lts_20250127") + " {} }")
    files = {"tensorflow/__init__.py": "", f"tensorflow/{framework.name}": framework}
    environment = make_venv().unpack(make_wheel(tmp_path, "tensorflow-cpu", "2.20.0", files))
    op = compile_library(
        tmp_path / "op/op.so",
        source("lts_20210324") + "; }\nvoid f() { tensorflow::Fail(0); }",
        "-Wl,--no-as-needed",
        framework,
    )
    verdict = verdict_of(op, environment)
    assert verdict.kind == "dependency-skew"
    assert "from abseil lts_20210324, but tensorflow 2.20.0 has abseil lts_20250127" in verdict.summary
    assert "the inline namespace lts_20250127, not lts_20210324" in words(verdict)


def test_which_copy_won(torch, tmp_path, monkeypatch):
    def runtime(folder, version):
        (tmp_path / "map").write_text(f"{version} {{ work; }};")
        return library(
            tmp_path / folder / "libstdtoy.so.6", ["work"], options=[f"-Wl,--version-script,{tmp_path}/map"]
        )

    old, new = runtime("old", "GLIBCXX_3.4.20"), runtime("new", "GLIBCXX_3.4.32")
    op = library(
        tmp_path / "op/op.so",
        uses=["work"],
        needs=[new],
        options=[f"-Wl,-rpath,{new.parent}", "-Wl,--enable-new-dtags"],
    )
    assert verdict_of(op, torch("2.7.1")).verdict == "compatible"
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{old.parent}:/kept")
    verdict = verdict_of(op, torch("2.7.1"))
    assert (verdict.kind, verdict.fix) == ("system-runtime", "export LD_LIBRARY_PATH=/kept")
    assert verdict.binaries[0].missing_versions == ("GLIBCXX_3.4.32",)
    for said in (
        "it stops at GLIBCXX_3.4.20",
        f"{old}, which was found",
        "through LD_LIBRARY_PATH",
        f"{new} has it",
    ):
        assert said in words(verdict)


@pytest.mark.parametrize(
    ("tag", "name", "kind"),
    [
        (f"cp39-cp39-linux_{MACHINE}", "_C.so", "python-abi"),
        (f"cp399-abi3-linux_{MACHINE}", "_C.so", "python-abi"),
        (f"py3-none-linux_{MACHINE}", f"_C.cpython-39-{MACHINE}-linux-gnu.so", "python-abi"),
        ("py3-none-manylinux_2_28_ppc64le", "_C.so", "system-runtime"),
        (f"py3-none-manylinux_2_999_{MACHINE}", "_C.so", "system-runtime"),
        ("py3-none-macosx_11_0_arm64", "_C.so", "system-runtime"),
        (f"cp38-abi3-manylinux2014_{MACHINE}", "_C.abi3.so", "evidence"),
    ],
)
def test_tags(torch, ext, wheel, tag, name, kind):
    verdict = verdict_of(wheel({f"ext/{name}": ext("2.7.1")}, "torch==2.7.1", tag=tag), torch("2.7.1"))
    assert (verdict.kind, verdict.verdict) == (kind, "compatible" if kind == "evidence" else "incompatible")


def test_the_machine_is_read_from_the_binary(torch, ext, wheel):
    data = bytearray(ext("2.7.1").read_bytes())
    data[18] = 21
    verdict = verdict_of(wheel({"ext/_C.so": bytes(data)}, "torch==2.7.1"), torch("2.7.1"))
    assert verdict.verdict == "incompatible" and "built for ppc64le" in verdict.summary


def test_a_placeholder_is_broken_but_a_linker_script_is_no_binary(torch, ext, wheel):
    files = {"ext/_C.so": ext("2.7.1"), "ext/libmpi.so": "INPUT(libmpi.so.12)"}
    assert [each.path for each in verdict_of(wheel(files, "torch==2.7.1"), torch("2.7.1")).binaries] == [
        "ext/_C.so"
    ]
    assert (
        verdict_of(wheel({**files, "ext/_ops.abi3.so": ""}, "torch==2.7.1"), torch("2.7.1")).kind
        == "not-built"
    )


def test_a_build_for_each_release_or_accelerator(torch, ext, wheel, tmp_path):
    each_release = wheel({f"ext/torch-{v[:3]}/libext.so": ext(v) for v in ("2.5.1", "2.7.1")}, "torch>=2.5")
    assert [verdict_of(each_release, torch(v)).verdict for v in ("2.5.1", "2.7.1", "2.13.0")] == [
        "compatible",
        "compatible",
        "incompatible",
    ]
    plain = {
        "ext/libq_cpu.so": library(tmp_path / "a.so"),
        "ext/libq_cuda118.so": library(tmp_path / "b.so", needs=["libcudart.so.11.0"]),
    }
    verdict = verdict_of(wheel(plain), torch("2.7.1"))
    assert verdict.verdict == "compatible" and [each.counts for each in verdict.binaries] == [True, False]
    both = {"ext/_s_cpu.so": ext("2.7.1"), "ext/_s_cuda.so": ext("2.7.1", None, "12.4")}
    assert verdict_of(wheel(both, "torch==2.7.1"), torch("2.7.1")).verdict == "incompatible"


@pytest.mark.parametrize("release", ["2.5.1", "2.7.1"])
def test_a_requirement_with_a_build_for_each_release(toy, make_venv, wheel, tmp_path, release):
    files = {}
    for version in ("2.5.1", "2.7.1"):
        built = toy.extension(tmp_path / f"{version}.so", version, arguments=["-Wl,-soname,libbase.so"])
        files[f"base/torch-{version[:3]}/libbase.so"] = built
    environment = make_venv(release).unpack(make_wheel(tmp_path, "base", "1.0", files))
    own = f"base/torch-{release[:3]}/libbase.so"
    user = toy.extension(tmp_path / "_C.so", release, arguments=["-Wl,--no-as-needed", files[own]])
    package = wheel({"ext/_C.so": user}, f"torch=={release}", "base")
    verdict = verdict_of(package, environment)
    assert verdict.verdict == "compatible" and "loads libbase.so from base first" in words(verdict)
    code = f"import torch, ctypes; ctypes.CDLL({str(environment.site / own)!r}); ctypes.CDLL({str(user)!r})"
    environment.run(code)


def test_an_adapter_for_a_framework_that_is_not_installed(torch, make_venv, ext, wheel, tmp_path):
    other = library(tmp_path / "tf.so", needs=["libtensorflow_framework.so.2"])
    package = wheel({"ext/_C.so": ext("2.7.1"), "ext/tf.so": other}, "torch==2.7.1")
    assert verdict_of(package, torch("2.7.1")).verdict == "compatible"
    verdict = verdict_of(package, make_venv())
    assert verdict.verdict == "incompatible" and "install torch==2.7.1" in verdict.fix


def test_a_package_finds_its_own_libraries(torch, wheel, tmp_path):
    core = library(tmp_path / "libcore.so.1", defines=["work"])
    vendored = library(tmp_path / "libz-1a2b.so.1", defines=["inflate"])
    module = library(
        tmp_path / "_m.so",
        uses=["work", "inflate"],
        needs=[core, vendored],
        options=["-Wl,-rpath,$ORIGIN/../ext.libs"],
    )
    files = {"ext/_m.so": module, "ext/lib/libcore.so.1.2.3": core, "ext.libs/libz-1a2b.so.1": vendored}
    assert [each.loads for each in verdict_of(wheel(files), torch("2.7.1")).binaries] == [True, True]
    loose = {"ext/_m.so": library(tmp_path / "_loose.so", uses=["work"]), "ext/libcore.so": core}
    assert (
        "from ext/libcore.so: the symbol is exported, but" in verdict_of(wheel(loose), torch("2.7.1")).summary
    )
    for words_alone in (
        "# No RTLD_GLOBAL here.",
        '"""Unlike RTLD_GLOBAL."""',
        "print('do not use RTLD_GLOBAL')",
    ):
        assert (
            verdict_of(wheel({**loose, "ext/__init__.py": words_alone}), torch("2.7.1")).verdict
            != "compatible"
        )
    preloading = {**loose, "ext/__init__.py": "ctypes.CDLL(core, ctypes.RTLD_GLOBAL)"}
    assert verdict_of(wheel(preloading), torch("2.7.1")).verdict == "compatible"


def test_the_installed_release_does_not_stand_in_for_the_new_one(make_venv, wheel, tmp_path):
    core = library(tmp_path / "libcore.so")
    module = library(tmp_path / "_m.so", needs=[core], options=["-Wl,-rpath,$ORIGIN"])
    environment = make_venv().unpack(wheel({"ext/_m.so": module, "ext/libcore.so": core}))
    assert verdict_of("ext", environment).verdict == "compatible"
    assert verdict_of(wheel({"ext/_m.so": module}, version="2"), environment).verdict == "incompatible"


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_conda_packages(toy, torch, tmp_path, suffix):
    core = library(tmp_path / "libcore.so.1")
    module = toy.extension(tmp_path / "_C.so", "2.7.1", arguments=[core, "-Wl,-rpath,$ORIGIN/../../.."])
    files = {
        "lib/python3.11/site-packages/ext/_C.so": module,
        "lib/libcore.so.1.2": library(tmp_path / "libother.so"),
        "lib/libcore.so.1": ("link", "libcore.so.1.2"),
    }

    def verdict(release, *depends, **more):
        return verdict_of(
            make_conda_package(tmp_path, "ext", "1", files, depends=depends, suffix=suffix, **more),
            torch(release),
        )

    pin = "pytorch >=2.7.1,<2.8.0a0"
    assert [verdict(each, pin).verdict for each in ("2.7.1", "2.13.0", "2.5.1")] == [
        "compatible",
        "unproven",
        "incompatible",
    ]
    assert verdict("2.7.1", pin, "python >=3.8,<3.9.0a0").kind == "python-abi"
    assert verdict("2.7.1", pin, subdir="osx-arm64").kind == "system-runtime"


def test_a_folder_and_an_installed_name(make_venv, ext, wheel):
    environment = make_venv("2.7.1").unpack(wheel({"ext/_C.so": ext("2.7.1")}, "torch==2.7.1"))
    installed, folder = verdict_of("Ext", environment), verdict_of(environment.site / "ext", environment)
    assert (installed.verdict, installed.binaries[0].path) == ("compatible", "ext/_C.so")
    assert (folder.verdict, folder.binaries[0].path) == ("unproven", "_C.so")


def test_native_code_that_requires_a_framework_without_linking_it(torch, wheel, tmp_path):
    files = {"ext/libq.so": library(tmp_path / "libq.so")}
    found = [verdict_of(wheel(files, *each), torch("2.7.1")) for each in ([], ["torch>=2"], ["torch==2.7.1"])]
    assert [(each.verdict, each.frameworks) for each in found] == [
        ("compatible", ()),
        ("unproven", ()),
        ("compatible", ()),
    ]


def test_pure_python(torch, wheel):
    assert (
        verdict_of(wheel({"ext.py": ""}, "torch>=2", tag="py3-none-any"), torch("2.7.1")).verdict
        == "compatible"
    )
    assert (
        verdict_of(wheel({"ext.py": ""}, "torch<2", tag="py3-none-any"), torch("2.7.1")).verdict == "unproven"
    )


def test_pybind11_internals_matter_where_types_are_shared(toy, make_venv, wheel, tmp_path):
    def tagged(tag, more=""):
        call = f'void f() {{ PyCapsule_New("__pybind11_internals_{tag}_gcc__"); }}'
        return f'#include <typeinfo>\nextern "C" void PyCapsule_New(const char*);\n{call}\n{more}'

    environment = make_venv("2.7.1")
    compile_library(environment.site / "torch/lib/libtorch_python.so", tagged("v4"))
    shares = "namespace c10d { struct ProcessGroup {}; }\nauto g() { return &typeid(c10d::ProcessGroup); }"
    for tag, more, expected in (
        ("v4", shares, "compatible"),
        ("v4_old", shares, "compatible"),
        ("v5", "", "compatible"),
        ("v5", shares, "unproven"),
    ):
        module = toy.extension(tmp_path / "_C.so", "2.7.1", source=tagged(tag, more))
        verdict = verdict_of(wheel({"_C.so": module}, "torch==2.7.1"), environment)
        assert verdict.verdict == expected
    assert verdict.kind == "runtime-mismatch" and "v5_gcc, and torch 2.7.1 has v4_gcc" in verdict.summary
