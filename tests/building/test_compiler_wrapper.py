"""Single commands through the wrapper. The real preprocessor says what they came to."""

import json
import re
import shutil
import sys

import pytest

from abi_pin.building import compiler_wrapper
from abi_pin.building.compiler_wrapper import REPORT, FrameworkRules, Rules
from support.environments import run
from support.foreign_projects import write_folder
from support.gpus import toolkit

FILES = {
    "torch/c10/api.h": "#include <absl/base.h>\n",
    "torch/absl/base.h": "#define ABSEIL torch\n",
    "tf/tensorflow/api.h": "#include <absl/base.h>\n",
    "tf/absl/base.h": "#define ABSEIL tf\n",
    "other/absl/base.h": "#define ABSEIL other\n",
    "own.h": "#include <c10/api.h>\n",
    "for_torch.cc": '#include <string>\n#include "own.h"\n',
    "for_tf.cc": "#include <string>\n#include <tensorflow/api.h>\n",
    "shared.cc": "#include <string>\n#include <absl/base.h>\n",
    "plain.c": "#include <absl/base.h>\n",
    "options.rsp": "-std=c++11 -I other -I torch",
}


@pytest.fixture
def wrapper(tmp_path):
    """Runs a wrapped compiler, beside an old-ABI torch that needs C++17 and a new-ABI TensorFlow."""
    write_folder(tmp_path, FILES)
    frameworks = [
        FrameworkRules("torch", [str(tmp_path / "torch")], ["c10"], False, "17", True),
        FrameworkRules("tensorflow", [str(tmp_path / "tf")], ["tensorflow"], True, "14", True),
    ]
    compilers = {"c++": [shutil.which("g++"), "-DOWN_COMPILER=yes"], "cc": [shutil.which("gcc")]}
    compilers["nvcc"] = [str(toolkit() / "bin/nvcc")]

    def call(command, env=(), cuda_headers=(), **options):
        rules = Rules(compilers, "17", frameworks, "CUDA", cuda_headers)
        (tmp_path / "rules.json").write_text(json.dumps(rules))
        program = (sys.executable, "-I", "-S", compiler_wrapper.__file__, tmp_path / "rules.json")
        variables = {REPORT: tmp_path / "report", **dict(env)}
        return run(*program, *command.split(), cwd=tmp_path, env=variables, **options)

    return call


def macros(wrapper, command, **options):
    return dict(re.findall(r"(?m)^#define (\w+) (.*)$", wrapper(f"{command} -dM -E", **options).stdout))


@pytest.mark.parametrize(
    ("given", "year", "is_strict"),
    [
        ("-std=c++14", "2017", True),
        ("-std=gnu++11", "2017", False),
        ("-std=c++0x", "2017", True),
        ("--std c++14", "2017", True),
        ("--std gnu++20", "2020", False),
        ("-ansi", "2017", True),
        ("-std=c++20 -ansi", "2017", True),
        ("-ansi -std=gnu++20", "2020", False),
        ("-std=c++20", "2020", True),
        ("-std=c++20 -std=gnu++14", "2017", False),
        ("-std=c++14 -std=gnu++2a", "2020", False),
        ("@options.rsp", "2017", True),
    ],
)
def test_the_standard_is_raised_and_never_lowered(wrapper, given, year, is_strict):
    found = macros(wrapper, f"c++ {given} -Itorch for_torch.cc")
    assert (found["__cplusplus"][:4], "__STRICT_ANSI__" in found) == (year, is_strict)
    assert (found["ABSEIL"], found["OWN_COMPILER"]) == ("torch", "yes")


@pytest.mark.parametrize(
    ("given", "variables"),
    [
        ("-Iother -Itorch", {}),
        ("-I other -isystem torch", {}),
        ("-Itorch -Iother -isystem torch", {}),
        ("-isystem torch", {"CPATH": "other"}),
        ("-Itorch -Iother", {"CPLUS_INCLUDE_PATH": "torch"}),
        ("-Iother", {}),
        ("--include-directory other --include-directory=torch", {}),
    ],
)
def test_the_frameworks_headers_come_first_however_they_are_named(wrapper, given, variables):
    assert macros(wrapper, f"c++ {given} for_torch.cc", env=variables)["ABSEIL"] == "torch"


@pytest.mark.parametrize(
    ("command", "abseil", "flag", "year"),
    [
        ("-Itf -Itorch for_torch.cc", "torch", "0", "2017"),
        ("-Itorch -Itf -D_GLIBCXX_USE_CXX11_ABI=0 for_tf.cc", "tf", "1", "2014"),
        ("-Itf --define-macro _GLIBCXX_USE_CXX11_ABI=0 for_tf.cc", "tf", "1", "2014"),
        ("-Iother -Itorch shared.cc", "torch", "0", "2017"),
        ("-Iother -Itf shared.cc", "tf", "1", "2014"),
        ("-Iother shared.cc", "other", "1", "2011"),
    ],
)
def test_each_command_follows_its_own_framework(wrapper, command, abseil, flag, year):
    found = macros(wrapper, f"c++ -std=c++11 {command}")
    assert (found["ABSEIL"], found["_GLIBCXX_USE_CXX11_ABI"], found["__cplusplus"][:4]) == (
        abseil,
        flag,
        year,
    )


def test_a_macro_that_quotes_a_command_is_only_text(wrapper):
    quoting = "-DSTANDARD=-std=c++20 -DOLD=-std=c++11 -DFLAG=-D_GLIBCXX_USE_CXX11_ABI=1"
    found = macros(
        wrapper, f"c++ -std=c++14 -DOTHER=-D_GLIBCXX_USE_CXX11_ABI=0 {quoting} -Itorch for_torch.cc"
    )
    assert (found["__cplusplus"][:4], found["_GLIBCXX_USE_CXX11_ABI"]) == ("2017", "0")
    assert (found["OLD"], found["FLAG"]) == ("-std=c++11", "-D_GLIBCXX_USE_CXX11_ABI=1")


def test_a_toolkit_in_usr_leaves_the_standard_headers_in_order(wrapper, tmp_path):
    """That is where Debian and Ubuntu put theirs."""
    (tmp_path / "own.h").write_text("#include <cstdlib>\n#include <c10/api.h>\n")
    assert macros(wrapper, "c++ -Itorch for_torch.cc", cuda_headers=["/usr/include"])["ABSEIL"] == "torch"


@pytest.mark.parametrize(
    ("given", "variable", "value"),
    [
        ("", "NVCC_CCBIN", "{}"),
        ("", "NVCC_PREPEND_FLAGS", "-ccbin {}"),
        ("-ccbin {wrappers}/cc", "NVCC_CCBIN", "{}"),
        ("--compiler-bindir {}", "UNUSED", ""),
    ],
)
def test_nvcc_keeps_the_host_compiler_that_was_named_for_it(wrapper, tmp_path, given, variable, value):
    (older := tmp_path / "g++-older").symlink_to(shutil.which("g++"))
    command = f"nvcc --dryrun {given.format(older, wrappers=tmp_path / 'bin')} -Itorch -c for_torch.cc"
    assert "g++-older" in wrapper(command, env={variable: value.format(older)}).stderr


def test_probes_c_files_links_and_right_commands_pass_through(wrapper, tmp_path):
    assert wrapper("c++ --version").stdout == run("g++", "--version").stdout
    assert macros(wrapper, "cc -ansi -Iother -Itorch plain.c")["ABSEIL"] == "other"
    wrapper("c++ -D_GLIBCXX_USE_CXX11_ABI=0 -Itorch -Iother -fPIC -c for_torch.cc")
    wrapper("c++ -std=c++11 -Iother -Itorch -shared for_torch.o -o library.so")
    assert (tmp_path / "library.so").exists() and not (tmp_path / "report").exists()


@pytest.mark.parametrize("command", ["c++ -c absent.cc", "c++ @absent.rsp", "c++ -Itorch for_torch.cc -I"])
def test_a_bad_command_is_for_the_compiler_to_refuse(wrapper, command):
    result = wrapper(command, check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr
