"""Requirements files are read as pip reads them."""

import pytest

from abi_pin.core.errors import InputError
from abi_pin.core.processes import silent
from abi_pin.formats import requirements_file
from abi_pin.indexes.constraint_files import read_requirements
from abi_pin.indexes.settings import Settings

TEXT = """\
# A comment continues nothing \\
--extra-index-url https://example.invalid/extra  # why
torch==2.7.1 \\
    --hash=sha256:AB12 \\
    --hash sha256:cd34
    # via torchaudio
torchaudio[dev] >= 2 ; python_version < "4"
thing @ https://example.invalid/thing-1.0-py3-none-any.whl#sha256=ef56
./wheels/local-1.0-py3-none-any.whl
-e ./project[test]
"""


def read(path):
    return requirements_file.read([str(path)])


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("why", "café").encode("cp1252"),
        TEXT.replace("\n", " \t\n").rstrip().encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "r.txt").write_bytes(saved)
    found = read(tmp_path / "r.txt")
    assert [(line.number, line.text, line.is_address) for line in found.requirements] == [
        (3, "torch==2.7.1", False),
        (7, 'torchaudio[dev] >= 2 ; python_version < "4"', False),
        (8, "thing @ https://example.invalid/thing-1.0-py3-none-any.whl#sha256=ef56", False),
        (9, "./wheels/local-1.0-py3-none-any.whl", True),
        (10, "./project[test]", True),
    ]
    assert found.requirements[0].hashes == (("sha256", "ab12"), ("sha256", "cd34"))
    assert found.requirements[-1].is_editable and found.requires_hashes
    assert [option[:2] for option in found.options] == [("extra-index-url", "https://example.invalid/extra")]


def test_included_files_are_found_beside_the_one_that_names_them(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEEL_HOST", "example.invalid")
    (tmp_path / "more/wheels").mkdir(parents=True)
    (tmp_path / "r.txt").write_text("a\n-rmore/base.txt\nd\n-i https://${WHEEL_HOST}/simple\n")
    (tmp_path / "more/base.txt").write_text("b\n-r ../r.txt\n--constraint='my limits.txt'\n--pre -f wheels")
    (tmp_path / "more/my limits.txt").write_text("c<2\n")
    found, settings = read_requirements([str(tmp_path / "r.txt")], Settings(), silent)
    assert [line.text for line in found.requirements] == ["a", "b", "d"]
    assert [each.line for each in settings.policy.constraints] == ["c<2"]
    assert settings.find_links == (str(tmp_path / "more/wheels"),)
    assert settings.index_url == "https://example.invalid/simple"
    assert settings.policy.prereleases_of("a").value == "allow"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a\n-r absent.txt", "cannot read the requirements file .*absent.txt: No such file"),
        (b"a\n\xff\x00\x80", "is not text .* line 2"),
        (b"a\nb==1 --hash=md5:12", "line 2: 'md5:12' is not a hash"),
        (b"-r", "line 1: the option requirement needs a value"),
        (b"-f 'open", "line 1: no closing quotation"),
        (b"--no-index please", "line 1: an option must begin with a dash"),
        (b"a\n\nb = 1", "line 3: 'b = 1' is not a requirement"),
        (b"--target x", "has the option target"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, content, cause):
    (tmp_path / "r.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        for line in read_requirements([str(tmp_path / "r.txt")], Settings(), silent)[0].requirements:
            line.requirement()
