"""`abi-pin explain`: each sort of error, each way of mangling a paste, and confirmation."""

import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abi_pin.core import frameworks
from abi_pin.explain import clues, paste
from abi_pin.explain.explanation import explain
from abi_pin.spell.speller import Speller
from support.cli import abi_pin, refusal, report
from support.judging import world_of
from support.wheels import make_wheel

SITE = "/opt/env/lib/python3.11/site-packages"
UNDEFINED = f"ImportError: {SITE}/ext/_C.so: undefined symbol: "
LOST = ": cannot open shared object file: No such file or directory"
SYMBOL = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"


def read(content):
    return paste.read(io.BytesIO(content))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (UNDEFINED + SYMBOL, "cxx11-abi"),
        (UNDEFINED + "_ZN3c1014DeviceTypeNameENS_10DeviceTypeEb", "cxx11-abi"),
        (UNDEFINED + "_ZN3ext4nameB5cxx11Ev", "cxx11-abi"),
        (UNDEFINED + "_ZN5torch3jit11parseSchemaERKSs", "framework-version"),
        (UNDEFINED + "_ZN3c104cuda9SetDeviceEi", "framework-version"),
        (UNDEFINED + "aoti_torch_abi_version", "framework-version"),
        (UNDEFINED + "_ZN4absl12lts_202301256StatusC1Ev", "dependency-skew"),
        (UNDEFINED + "_ZN6google8protobuf8internal10LogMessageD1Ev", "dependency-skew"),
        (UNDEFINED + "ompi_mpi_comm_world", "mpi-abi"),
        (UNDEFINED + "_PyUnicode_Ready", "python-abi"),
        (UNDEFINED + "_ZNSt15__exception_ptr13exception_ptr9_M_addrefEv", "system-runtime"),
        (UNDEFINED + "__cudaPopCallConfiguration", "cuda-mismatch"),
        (
            "/home/u/.cache/torch_extensions/py311_cpu/op/op.so: undefined symbol: _ZN2at5emptyEv",
            "stale-build",
        ),
        (f"{SITE}/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommRegister", "dependency-skew"),
        (f"{SITE}/torch/lib/libtorch_python.so: undefined symbol: _ZN2at5emptyEv", "dependency-skew"),
        (
            "a.so: symbol cublasLtGetStatusString, version libcublasLt.so.11 not defined in file "
            "libcublasLt.so.11",
            "dependency-skew",
        ),
        (
            "/usr/lib/libstdc++.so.6: version `CXXABI_1.3.15' not found (required by /x/a.so)",
            "system-runtime",
        ),
        ("OSError: libtorch_hip.so" + LOST, "cuda-mismatch"),
        ("OSError: libcusparse.so.11" + LOST, "cuda-mismatch"),
        ("OSError: libtorch_cuda_cu.so" + LOST, "framework-version"),
        ("NotFoundError: libtensorflow_framework.so.1" + LOST, "framework-version"),
        ("ImportError: libmpi.so.40" + LOST, "mpi-abi"),
        ("ImportError: libpython3.8.so.1.0" + LOST, "python-abi"),
        ("OSError: libmkl_intel_lp64.so.1" + LOST, "dependency-skew"),
        ("ValueError: libcublas.so.*[0-9] not found in the system path", "dependency-skew"),
        (UNDEFINED + "_Z16THPVariable_WrapN2at6TensorE", "framework-version"),
        ("undefined reference to `c10::greet(std::__cxx11::basic_string<char> const&)'", "cxx11-abi"),
        ("AttributeError: module 'torch.library' has no attribute 'custom_op'", "framework-version"),
        ("AttributeError: module 'ext._C' has no attribute 'scale'", "stale-build"),
        ("OSError: libgomp.so.1" + LOST, "system-runtime"),
        ("ImportError: /home/u/.cache/torch_extensions/op/op.so" + LOST, "not-built"),
        ("RuntimeError: operator ext::scale does not exist", "framework-version"),
        (
            "AttributeError: partially initialized module 'ext' has no attribute 'extension'",
            "framework-version",
        ),
        (
            "Extension ext.torch has not been built\n"
            "AttributeError: module 'ext.torch' has no attribute 'init'",
            "not-built",
        ),
        (
            "cannot import name '_C' from partially initialized module 'ext' (circular) "
            f"({SITE}/ext/__init__.py)",
            "not-built",
        ),
        (
            "cannot import name '_C' from partially initialized module 'ext' (circular) "
            "(/src/ext/ext/__init__.py)",
            "shadowed",
        ),
        ("Detected that PyTorch and ext were compiled with different\nCUDA versions.", "cuda-mismatch"),
        ("ValueError: numpy.dtype size changed, may indicate binary incompatibility", "python-abi"),
        ('generic_type: type "Net" referenced unknown base type "torch::nn::Module"', "runtime-mismatch"),
    ],
)
def test_the_first_cause(text, kind):
    assert explain(text).causes[0].kind == kind


@pytest.mark.parametrize(
    "text",
    [
        "Segmentation fault (core dumped)",
        "ModuleNotFoundError: No module named 'requests'",
        "NameError: name 'result' is not defined",
        "UserWarning: Failed to initialize NumPy: No module named 'numpy'",
        "ValueError: the model is not built yet",
        "torch.OutOfMemoryError: CUDA out of memory.",
    ],
)
def test_no_clue(text):
    causes, has_clue, note = explain(text)
    assert not causes and not has_clue and "no clue" in note


TRACEBACK = (
    f'Traceback (most recent call last):\n  File "{SITE}/ext/__init__.py", line 1, in <module>\n'
    f"{UNDEFINED}{SYMBOL}\nProcess finished\n"
)


@pytest.mark.parametrize(
    "prefix", ["", "[rank3]: ", "[1,0]<stderr>:", "node12: ", "(Worker pid=42) ", "E   ", "> ", "#7 1.25 "]
)
def test_wrapped_at_any_width_behind_any_prefix(prefix):
    for width in range(20, 130):
        lines = wrapped(TRACEBACK, width)
        (clue,) = clues.find(paste.Paste("\r\n".join(f"\x1b[31m{prefix}{line}\x1b[0m" for line in lines)))
        assert (clue.name, clue.file) == (SYMBOL, f"{SITE}/ext/_C.so"), width


def wrapped(text, width):
    return [line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width)]


@pytest.mark.parametrize("width", [84, 90, 100, 200])
def test_a_c_symbol_and_a_library_that_are_wrapped(width):
    text = f"{UNDEFINED}aoti_torch_get_current_device_index\nAborted\nimport ext\nlibcudart.so.12{LOST}"
    found = clues.find(paste.Paste("\n".join(wrapped(text, width))))
    assert [clue.name for clue in found] == ["aoti_torch_get_current_device_index", "libcudart.so.12"]


def test_interleaved_ranks():
    halves = (UNDEFINED + SYMBOL[:15], SYMBOL[15:])
    (clue,) = clues.find(
        paste.Paste("\n".join(f"[rank{rank}]: {half}" for half in halves for rank in (0, 1)))
    )
    assert clue.name == SYMBOL


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings(encoding):
    assert clues.find(paste.Paste(read(f"é {TRACEBACK}".encode(encoding))))[0].name == SYMBOL


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_log_with_bad_bytes_or_cut_within_a_character(encoding):
    text = f"é {TRACEBACK}│"
    content = text.encode(encoding)
    assert read(content) == text
    assert read(content[:-1]) == f"{text[:-1]}\ufffd"
    assert read(content[:12] + b"\xdc\xdc" + content[12:]).endswith(text[12:])


def test_several_errors_and_the_root_cause_first():
    text = (
        "W dso_loader.cc:64] Could not load dynamic library 'libcudart.so.11.0'; dlerror: "
        f"libcudart.so.11.0{LOST}\n"
        f"RuntimeError: operator ext::scale does not exist\n{TRACEBACK}ImportError: libmpi.so.12{LOST}"
    )
    assert [cause.kind for cause in explain(text).causes[:2]] == ["cxx11-abi", "mpi-abi"]


def test_the_releases_that_export_the_symbol_and_the_abseil_namespace():
    assert (
        "exported by torch 1.13 to 2.3"
        in explain(UNDEFINED + "_ZN5torch3jit11parseSchemaERKSs").causes[0].detail
    )
    detail = explain(f"import tensorflow\n{UNDEFINED}_ZN4absl12lts_202301257NoSuchOneEv").causes[0].detail
    assert "abseil lts_20230125" in detail and "That abseil is in tensorflow 2.1" in detail


@pytest.mark.parametrize(
    ("file", "symbol", "is_blamed"),
    [
        ("grpc/_cython/cygrpc.so", "_ZN4absl12lts_202301256StatusC1Ev", False),
        ("ext/_C.so", "_ZN4absl12lts_2023012513base_internal12SpinLockWaitEv", False),
        ("ext/_C.so", "_ZN4grpc6Status4FromEN4absl12lts_202301256StatusE", False),
        ("ext/_C.so", "_ZN5torch4failEN4absl12lts_202301256StatusE", False),
        ("ext/_C.so", "_ZN3tsl4FailEN4absl12lts_202301256StatusE", True),
        ("tensorflow_ext/_C.so", "_ZN4absl12lts_202301256StatusC1Ev", True),
    ],
)
def test_tensorflow_is_blamed_for_abseil_only_when_something_points_to_it(file, symbol, is_blamed):
    causes = explain(f"ImportError: {SITE}/{file}: undefined symbol: {symbol}").causes
    assert causes[0].kind == "dependency-skew"
    assert any("tensorflow" in cause.detail.lower() for cause in causes) == is_blamed
    assert any(cause.kind == "framework-version" for cause in causes) == is_blamed


@pytest.mark.parametrize(
    "name", ["libc10d.so", "libcaffe2.so", "libcairo.so.2", "libmagma.so", "libzmq.so.5"]
)
def test_a_name_that_only_begins_like_a_system_librarys(name):
    assert explain(name + LOST).causes[0].kind != "system-runtime"


def test_no_library_of_a_framework_is_expected_of_the_system():
    for framework in frameworks.every():
        for prefix in framework.library_prefixes:
            causes = explain(f"{prefix.removesuffix('.so')}.so{LOST}").causes
            assert "system-runtime" not in [cause.kind for cause in causes], prefix


def test_the_json_is_the_commands():
    explanation = explain(TRACEBACK)
    assert hash(explanation) == hash(explain(TRACEBACK))
    document = explanation.to_json()
    assert list(document) == ["schema", "causes", "clue", "note"]
    assert list(document["causes"][0]) == ["kind", "detail", "fix", "confirmed", "choice"]
    assert document.items() <= report("explain", "--no-env", input=TRACEBACK).items()


@given(
    st.lists(
        st.sampled_from(
            [
                *UNDEFINED.split(" "),
                *LOST.split(" "),
                "\n",
                " ",
                "_Z",
                "_ZN9",
                "'",
                "version ",
                "not found",
                "a.so",
                "[0]",
            ]
        )
        | st.text(max_size=3)
    )
)
def test_any_text_gets_an_answer(pieces):
    causes, has_clue, _ = explain("".join(pieces))
    assert has_clue == bool(causes) and all(cause.detail for cause in causes)


@pytest.fixture
def broken(toy, make_venv, tmp_path):
    """A CUDA extension on a CPU framework. Returns the environment, and what its import prints."""
    init = "import ctypes, torch\nctypes.CDLL(__path__[0] + '/_C.so')"
    files = {"ext/__init__.py": init, "ext/_C.so": toy.extension(tmp_path / "_C.so", "2.7.1", cuda="12.4")}
    environment = make_venv("2.7.1").unpack(make_wheel(tmp_path, "ext", "1", files))
    return environment, environment.run("import ext", check=False).stderr


def test_the_environment_confirms_a_cause(broken):
    environment, error = broken
    first = report("explain", "--python", environment.prefix, input=error)["causes"][0]
    assert (first["kind"], first["confirmed"]) == ("cuda-mismatch", True)
    assert first["fix"] == f"abi-pin resolve ext --install --python {environment.prefix}"
    assert not report("explain", "-", "--no-env", input=error)["causes"][0]["confirmed"]


def test_the_environment_overrules_a_guess_and_speaks_when_the_text_does_not(broken, make_venv):
    host = world_of(broken[0]).target
    first = explain("RuntimeError: operator ext::scale does not exist", host).causes[0]
    assert (first.kind, first.confirmed) == ("cuda-mismatch", True)
    causes, has_clue, _ = explain("Segmentation fault", host)
    assert not has_clue and [(each.kind, each.confirmed) for each in causes] == [("cuda-mismatch", False)]
    assert "Nothing in" in explain(broken[1], world_of(make_venv("2.7.1")).target).note


def test_the_fix_of_a_confirmed_cause_is_doctors(broken):
    environment, error = broken
    (problem,) = report("doctor", "--python", environment.prefix, status=1)["problems"]
    assert explain(error, world_of(environment).target).causes[0].fix == problem["fix"]


def test_a_broken_package_is_not_blamed_for_a_build_or_for_another_system(broken):
    target = world_of(broken[0]).target
    first = explain("Requirement already satisfied: ext\nFailed building wheel for other", target).causes[0]
    assert (first.kind, first.confirmed) == ("build-failure", False)
    text = "import ext\nImportError: DLL load failed while importing _C"
    causes, _, note = explain(text, target)
    assert causes == explain(text).causes and "from Windows" in note
    text = f'File "{target.environment.site}/ext/a.py", line 1\nCould not load libext or ext.dll'
    assert explain(text, target).causes[0].confirmed


def test_a_healthy_environment_never_refers_to_what_has_just_been_done(toy, make_venv, tmp_path):
    files = {"ext/__init__.py": "", "ext/_C.so": toy.extension(tmp_path / "_C.so", "2.7.1")}
    environment = make_venv("2.7.1").unpack(make_wheel(tmp_path, "ext-dist", "1", files))
    target = world_of(environment).target
    further = Speller(target).abi_pin("doctor", "--import")
    for text in (
        "RuntimeError: operator ext::scale does not exist",
        "libc10_cuda.so" + LOST,
        "libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1, version libnvJitLink.so.12",
    ):
        assert explain(text, target).causes[0].fix in (further, "unset LD_LIBRARY_PATH")
    assert explain("Segmentation fault", target).note.endswith(further)
    assert "--no-binary ext-dist ext-dist" in explain("No module named 'ext._ops'", target).causes[0].fix


def test_a_fix_is_written_for_the_environment_and_holds_its_framework(make_venv):
    target = world_of(make_venv("2.7.1")).target
    text = "/miniconda3/x.py\nnumpy.dtype size changed"
    assert explain(text, target).causes[0].fix == Speller(target).pip("install", "numpy<2")
    causes, _, note = explain("No module named 'torch'\nERROR: Failed building wheel for ext", target)
    assert causes[0].fix == Speller(target).pip("install", "--no-build-isolation", "ext", "torch==2.7.1")
    assert note is None


def test_a_file_outside_any_package_or_gone(toy, make_venv, tmp_path):
    environment, op = make_venv("2.7.1"), toy.extension(tmp_path / "op.so", "2.7.1", False)
    error = environment.run(f"import torch, ctypes; ctypes.CDLL({str(op)!r})", check=False).stderr
    for _ in ("there", "gone"):
        first = explain(error, world_of(environment).target).causes[0]
        assert (first.kind, first.confirmed) == ("cxx11-abi", True) and "the other string ABI" in first.detail
        op.unlink(missing_ok=True)


def test_a_cached_build_is_moved_aside_unless_its_framework_is_absent(toy, make_venv, tmp_path):
    cache = tmp_path / "torch_extensions"
    cache.mkdir()
    environment, op = make_venv("2.7.1"), toy.extension(cache / "op.so", "2.7.1", False)
    error = environment.run(f"import torch, ctypes; ctypes.CDLL({str(op)!r})", check=False).stderr
    first = explain(error, world_of(environment).target).causes[0]
    assert first.confirmed and first.fix == f"mv {cache} {cache}.old"
    first = explain(error, world_of(make_venv()).target).causes[0]
    assert first.confirmed and "install torch" in first.fix


def test_the_command(tmp_path):
    (tmp_path / "log").write_text(TRACEBACK, "utf-16")
    assert abi_pin("explain", tmp_path / "log", "--no-env").stdout.startswith("1. cxx11-abi (likeliest)\n")
    shown = abi_pin("explain", "--no-env", input="AssertionError: Torch not compiled with CUDA").stdout
    assert "\n   Your choice, since it changes the framework: pip install" in shown and "Fix" not in shown
    assert "holds no clue" in abi_pin("explain", "--no-env", input="Segmentation fault", status=1).stdout
    assert "standard input is empty" in refusal("explain", "--no-env", input="")
    assert "No such file" in refusal("explain", tmp_path / "absent")


def test_public_reports():
    """Error lines from the threads that `source` names, with personal paths replaced. Model-labelled."""
    reports = [
        json.loads(line) for line in Path(__file__).with_name("reports.jsonl").read_text().splitlines()
    ]
    first = [next((cause.kind for cause in explain(each["error"]).causes), None) for each in reports]
    right = [kind in (each["kind"], *each["also_right"]) for kind, each in zip(first, reports, strict=True)]
    assert sum(right) >= 0.9 * len(reports)


def test_an_error_in_the_middle_of_a_long_log():
    noise = "".join(f"[rank{n % 8}]: step {n}: Warning: loss {n / 7} did not fall\n" for n in range(20_000))
    assert explain(noise + TRACEBACK + noise).causes[0].kind == "cxx11-abi"
