"""Errors that are not the loader's: those that hide a load failure, and those that name a mismatch."""

from __future__ import annotations

import re
from collections.abc import Iterator

from abi_pin import frameworks
from abi_pin.diagnose.cause import FAINT, LIKELY, PLAIN, POSSIBLE, Cause
from abi_pin.diagnose.paste import Paste
from abi_pin.diagnose.readings import DOCTOR
from abi_pin.verdicts import claims

_HIDDEN = "This hides a failure to load the package's library"
_CUDA = r"(?:CUDA|GPU|ROCm|cuda|gpu)"
_NATIVE = r"_C\w*|_[a-z]\w*|\w*(?:_cuda|_cpu|_C|_ext|_ops|_kernels?|_lib|_backend|_cpp|_c|CUDA|_op|_native|_extension)\w*"

# Each row: a pattern for `Paste.find`, then the weight, kind and words of each cause that it suggests.
_MESSAGES: tuple[tuple[str, list[tuple[int, str, str]]], ...] = (
    (
        r"operator \w+::[\w.]+ does not exist|No such operator \w+::|_OpNamespace' (?:'\w+' )?object has no attribute"
        r"|Couldn't load custom C\+\+ ops|Op type not registered|can't load C\+\+/CUDA extensions"
        r"|partially initialized module '[\w.]+' has no attribute '(?:extension|_extension|ops|lib)\b",
        [
            (
                LIKELY + 2,
                "framework-version",
                f"{_HIDDEN}, most often one built for another version of the framework.",
            ),
            (LIKELY + 1, "cuda-mismatch", f"{_HIDDEN}, such as a CUDA build beside a CPU framework."),
            (POSSIBLE, "not-built", "The package may have been installed without its library."),
        ],
    ),
    (
        r"Could not load (?:this library|lib\w+)|Failed to load (?:image Python extension|\S{1,300}\.so)|DLL load failed"
        r"|(?i:(?:can ?not|could not|unable to|failed to) (?:load|import) .{0,40}(?:C\+\+|extension|librar|kernel))"
        r"|specified procedure could not be found|Entry Point Not Found",
        [
            (
                POSSIBLE + 5,
                "framework-version",
                "A library did not load; the reason is in the lines before, or was swallowed.",
            )
        ],
    ),
    (
        r"(?i)(?:built|compiled) (?:for|with|against):? (?:py)?(?:torch|tensorflow|mxnet) (?:version )?v?\d"
        r"|needs to work with (?:py)?torch|(?:py)?torch version .{0,60}(?:is not compatible|mismatch)|incompatible torch version"
        r"|(?:supports|requires|compatible with) .{0,40}(?:tensorflow|torch) versions? |installed with \w+ version \S{1,20} but"
        r"|was (?:installed|built|compiled) with (?:a different|another) version of|Framework \w+ installed with version",
        [
            (
                PLAIN,
                "framework-version",
                "The package itself says that it was built for another version of the framework.",
            )
        ],
    ),
    (
        rf"(?i)compiled with different {_CUDA}|{_CUDA} version .{{0,60}}(?:mismatches|does not match)"
        r"|version of Cuda that does not match|no kernel image is available|invalid device function|unsupported toolchain"
        r"|driver version is insufficient|driver on your system is too old|is not compatible with the current PyTorch install"
        r"|CUDA Setup failed|Unsupported gpu architecture|Unsupported \.version|device kernel image is invalid|named symbol not found",
        [
            (
                PLAIN + 1,
                "cuda-mismatch",
                "The build, the CUDA libraries, the driver and the GPU do not all belong together.",
            )
        ],
    ),
    (
        rf"(?i)(?:not|n't) (?:been )?(?:compiled|built) with {_CUDA}|(?:compiled|built) without {_CUDA}"
        r"|Could not run '\w+::[\w.]+' with arguments from the 'CUDA' backend|implementation for device cuda\S{0,4} not found",
        [
            (PLAIN, "cuda-mismatch", "A CPU build was asked to run on a GPU."),
            (LIKELY, "not-built", "Its build found no CUDA toolkit, and left the GPU code out."),
        ],
    ),
    (
        r"(?i)cuDNN version (?:incompatib|mismatch)|Loaded runtime CuDNN library|CUDNN_STATUS_(?:SUBLIBRARY_)?VERSION_MISMATCH"
        r"|Protocol Buffer runtime library|Descriptors can ?not be created directly|Protobuf Gencode|File already exists in database"
        r"|already (?:been )?initialized\.? OMP|OMP: Error #15|MKL FATAL ERROR|MKL_THREADING_LAYER=\w+ is incompatible"
        r"|plugin .{0,80}(?:not compatible|version mismatch)|PJRT API version",
        [(PLAIN, "dependency-skew", "Two copies or releases of a library beneath the framework disagree.")],
    ),
    (
        r"compiled using NumPy 1\.x|_ARRAY_API not found|numpy\.(?:dtype|ndarray|ufunc) size changed|compiled against A[BP]I version"
        r"|numpy\.\w+\.(?:multiarray|umath) failed to import|Numpy is not available|Failed to initialize NumPy",
        [
            (PLAIN, "python-abi", "An extension was compiled against another NumPy than the installed one."),
            (POSSIBLE, "dependency-skew", "NumPy was upgraded past what the extension supports."),
        ],
    ),
    (
        r"does not define (?:module export|init) function|Python version mismatch|compiled for Python \d|not a supported wheel on this"
        r"|Python C API version mismatch|bad magic number in",
        [
            (
                PLAIN,
                "python-abi",
                "The extension was built for another Python, or under another module's name.",
            )
        ],
    ),
    (
        r"incompatible (?:function|constructor) arguments|referenced unknown base type|type '[\w:]+' is already registered"
        r"|Unable to cast Python instance|Unregistered type|Unable to convert function return value|could not convert default argument",
        [
            (
                LIKELY,
                "runtime-mismatch",
                "Two pybind11 modules do not share their types: their internals tags differ, unless the call is simply wrong.",
            )
        ],
    ),
    (
        r"Tried to register (?:an operator|multiple)|Only a single TORCH_LIBRARY|already a kernel registered|Duplicate registration"
        r"|Inferred operator schema .{0,80}doesn't match|schema_?\.has_value\(\)|INTERNAL ASSERT FAILED at .{0,200}(?:boxing|dispatch|ivalue)",
        [
            (
                LIKELY,
                "runtime-mismatch",
                "The library loads, but disagrees with the framework about its operators.",
            ),
            (POSSIBLE, "framework-version", "It was built for another version of the framework."),
        ],
    ),
    (
        r"std::bad_alloc|std::length_error|basic_string::_[SM]_|free\(\): invalid pointer|std::bad_cast",
        [
            (
                FAINT + 1,
                "cxx11-abi",
                "A string or stream crossed between code of two C++ ABIs or runtimes, unless memory is simply corrupt.",
            )
        ],
    ),
    (
        r"may be ABI-incompatible with|compiler .{0,40}is not compatible with the compiler",
        [
            (
                POSSIBLE,
                "cxx11-abi",
                "The extension is compiled with a compiler whose C++ ABI differs from the framework's.",
            )
        ],
    ),
    (
        r"cannot allocate memory in static TLS block|cannot load any more object with static TLS|wrong ELF class|Illegal instruction"
        r"|incompatible architecture|ELF load command|ELF file OS ABI invalid|Exec format error|execstack|enable executable stack",
        [
            (
                PLAIN,
                "system-runtime",
                "The binary needs something of this machine's processor or C library that it lacks.",
            )
        ],
    ),
    (
        r"invalid ELF header|file too short",
        [
            (
                PLAIN,
                "not-built",
                "The file is no Linux library: it is cut short, a placeholder, or built for another system.",
            )
        ],
    ),
    (
        r"(?i)cannot load MPI library|PMI\w{0,8}_Init\w{0,8} (?:failed|returned)|direct launched using 'srun|(?:opal|orte|ompi_mpi|ompi_rte)_init:? .{0,40}failed"
        r"|Fatal error in P?MPI_\w+: Invalid (?:communicator|datatype)|suspicious MPI execution|mca_base_component_repository_open"
        r"|error occurred in MPI_Init|(?:opal|orte|mpi)_init:|MPI routine .{0,30}before initializing|importing MPI|MPIR_Init_thread",
        [(PLAIN, "mpi-abi", "The program, its MPI library and its launcher do not all come from one MPI.")],
    ),
    (
        r"(?i)from its source (?:directory|tree|folder)|within the \w+ source|loaded the '?torch/_C'? folder|from (?:within )?the (?:root of the|source) (?:repo|director|tree)",
        [(PLAIN, "shadowed", "A source folder is imported in place of the installed package.")],
    ),
    (
        r"(?i)(?:extension|kernel|module|op|librar|binding|C\+\+).{0,60}(?:not|n't) (?:been )?(?:properly |correctly )?(?:built|compiled)|has not been built|(?:not|n't) (?:built|compiled) with|built without|installed without --\w+_ext"
        r"|Failed to load custom C\+\+ ops|Error building extension|Ninja is required|Unable to JIT load|is not installed correctly|build_ext --inplace",
        [
            (
                LIKELY + 6,
                "not-built",
                "The package was installed without this extension: its build failed quietly, or was never asked for.",
            ),
            (POSSIBLE, "shadowed", "A source folder may be imported in place of the installed package."),
        ],
    ),
)
_ABSENT_MODULE = (
    rf"No module named '((?:\w+\.)*(?:{_NATIVE}))(?![\w.])"
    rf"|cannot import name '({_NATIVE})(?!\w)"
    rf"|NameError: name '({_NATIVE})' is not defined"
    rf"|module '[\w.]+' has no attribute '(_C\w*|\w*_lib|_\w+_(?:ext|cuda))(?!\w)"
)
_ABSENT_LIBRARY = (
    r"(?i)(?:can ?not|could ?n.?t|unable to|failed to) (?:find|locate|open) .{0,80}?(?:\.so|\.dylib|librar|extension|shared object)"
    r"|\.so'? (?:file )?(?:was |is )?(?:not found|does not exist|missing)|No such file or directory: '\S{1,300}\.so"
    r"|(?:_load_librar|find_spec).{0,300}(?:StopIteration|'NoneType' object has no attribute 'origin)"
)
_STANDARD = r"_(ctypes|ssl|bz2|lzma|sqlite3|tkinter|curses)$"


def read(paste: Paste) -> Iterator[Cause]:
    for pattern, causes in _MESSAGES:
        if match := next(paste.find(pattern), None):
            quoted = _quote(paste, match)
            yield from (Cause(weight, kind, f"{quoted}\n{words}", DOCTOR) for weight, kind, words in causes)
    if match := next(paste.find(_ABSENT_MODULE), None):
        yield from _absent_module(paste, match)
    elif match := next(paste.find(_ABSENT_LIBRARY), None):
        yield from _absent_library(paste, match)
    if match := next(paste.find(r"partially initialized module '(\w+)"), None):
        local = _source_folder(paste, match[1])
        words = (
            f"{local} is imported in place of the installed package."
            if local
            else f"{_HIDDEN}, unless the import is truly circular."
        )
        yield Cause(
            LIKELY + 3 if local else POSSIBLE - 1,
            "shadowed" if local else "framework-version",
            f"{_quote(paste, match)}\n{words}",
            DOCTOR,
        )


def mentions_crash(paste: Paste) -> bool:
    return any(paste.find(r"Segmentation fault|SIGSEGV|SIGABRT|core dumped|signal 11"))


def _absent_module(paste: Paste, match: re.Match[str]) -> Iterator[Cause]:
    name, quoted = next(filter(None, match.groups())), _quote(paste, match)
    if re.match(_STANDARD, name):
        yield Cause(PLAIN, "system-runtime", f"{quoted}\nThis Python was built without that module.", DOCTOR)
        return
    origin = re.match(
        r"['\"`]?\s*from\s*(?:partially\s*initialized\s*module\s*)?['\"](\w+)",
        paste.text[match.end() :][:200],
    )
    package = origin[1] if origin else name.partition(".")[0] if "." in name else r"\w+"
    local = _source_folder(paste, package) if origin or "." in name else _importing_folder(paste, match)
    words = (
        "The compiled module is absent: the package was installed without it, or its build failed quietly."
    )
    yield Cause(LIKELY + 4, "not-built", f"{quoted}\n{words}", DOCTOR)
    words = f"{local or 'A source folder'} {'is' if local else 'may be'} imported in place of the installed package, and has no compiled module."
    yield Cause(
        LIKELY + 7 if local else POSSIBLE + 2, "shadowed", f"{quoted}\n{words}", "cd /" if local else DOCTOR
    )
    words = "The module may be there, but built for another Python, which ignores it."
    yield Cause(POSSIBLE + 1, "python-abi", f"{quoted}\n{words}", DOCTOR)


def _absent_library(paste: Paste, match: re.Match[str]) -> Iterator[Cause]:
    quoted, local = _quote(paste, match), _importing_folder(paste, match)
    names = re.findall(r"[\w.+-]+\.(?:so|dylib)", paste.line_at(match.start()))
    if any(claims.read_label(name, each) for name in names for each in frameworks.every()):
        words = (
            "The package has a library for each framework version that it supports, and none for this one."
        )
        yield Cause(LIKELY + 8, "framework-version", f"{quoted}\n{words}", DOCTOR)
    words = "The package's library is absent: it was installed without it, or its build failed quietly."
    yield Cause(POSSIBLE + 6, "not-built", f"{quoted}\n{words}", DOCTOR)
    words = f"{local or 'A source folder'} may be imported in place of the installed package."
    yield Cause(
        POSSIBLE + 7 if local else POSSIBLE, "shadowed", f"{quoted}\n{words}", "cd /" if local else DOCTOR
    )


def _importing_folder(paste: Paste, match: re.Match[str]) -> str | None:
    """The package whose `__init__.py` raised the error, if that is not in site-packages."""
    frames = re.findall(r'File\s*"([^"]+)"', paste.text[max(match.start() - 1000, 0) : match.start()])
    is_local = frames and frames[-1].endswith("/__init__.py") and "-packages/" not in frames[-1]
    return frames[-1].removesuffix("/__init__.py") if is_local else None


def _source_folder(paste: Paste, package: str) -> str | None:
    """The folder that the traceback shows `package` in, if that is not in site-packages."""
    for match in paste.find(rf"[\"(]([^\s\"()]{{0,300}}?/)?{package}(?:/[\w/]{{1,200}})?\.py[\")]"):
        if not re.search(r"(site|dist)-packages", match[0]):
            return f"{match[1] or ''}{package}"
    return None


def _quote(paste: Paste, match: re.Match[str]) -> str:
    line = paste.line_at(match.start())
    start = max(line.find(match[0][:12]) - 60, 0) if len(line) > 160 else 0
    return f'"{"..." if start else ""}{line[start : start + 160]}{"..." if len(line) > start + 160 else ""}"'
