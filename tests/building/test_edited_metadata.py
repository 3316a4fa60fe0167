from types import SimpleNamespace

import pytest

from abi_pin.building import stub_wheel

LICENCE = "License: Caf\xe9\n        \x0c\n        Version: 2+ of the licence\n"


@pytest.mark.parametrize("body", ["", "\n", "\nRequires-Dist: torch==1\n\nFrom h\xe9re on.\n"])
def test_all_that_is_not_edited_stays_as_it_was(tmp_path, body):
    path = tmp_path / stub_wheel.INFO / "METADATA"
    path.parent.mkdir()
    stated = f"Name: ops\nVersion: 1.0+cu126\n{LICENCE}Requires-Dist: torch\n ==2.5.1\nProvides-Extra: a\n"
    path.write_bytes((stated + body).encode())
    sample = SimpleNamespace(project="ops", folder=tmp_path, files=[f"{stub_wheel.INFO}METADATA"])
    kind = "x-rst" if body.strip() else "plain"
    description = body if body.strip() else "\nops\n"
    assert stub_wheel.info_files(sample, "1.0.post1", ["a", "b"])["METADATA"].decode() == (
        f"Name: ops\nVersion: 1.0.post1\n{LICENCE}Requires-Dist: torch\nProvides-Extra: a\n"
        f"Keywords: native-variants\nRequires-Python: >=3.10\nDescription-Content-Type: text/{kind}\n"
        f"Provides-Extra: b\n{description}"
    )
