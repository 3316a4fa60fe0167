import pytest
from packaging import tags
from packaging.specifiers import SpecifierSet

from abi_pin.core.environment import Environment
from abi_pin.core.platform import Platform, this_platform
from abi_pin.formats import wheel_tags
from abi_pin.indexes.index import Index
from abi_pin.indexes.usable import usable_files
from support.wheels import make_wheel


def environment_on(machine):
    environment = Environment("/env", "/env/bin/python", "3.11.7", "/env/site", [])
    environment.platform = machine
    return environment


def test_this_machine_has_the_platforms_that_packaging_finds():
    assert set(wheel_tags.platforms(this_platform())) == set(tags.platform_tags())


@pytest.mark.parametrize(
    ("tag", "machine", "fits"),
    [
        ("cp311-cp311-manylinux_2_28_aarch64", Platform("aarch64", "2.28"), True),
        ("cp311-cp311-manylinux_2_28_aarch64", Platform("aarch64", "2.27"), False),
        ("cp311-cp311-manylinux_2_28_aarch64", Platform("x86_64", "2.28"), False),
        ("cp39-abi3-manylinux2014_x86_64", Platform("x86_64", "2.17"), True),
        ("cp39-abi3-manylinux2014_x86_64", Platform("x86_64", None), False),
        ("cp312-abi3-linux_x86_64", Platform("x86_64", "2.28"), False),
        ("py2.py3-none-musllinux_1_2_x86_64", Platform("x86_64", None), True),
    ],
)
def test_tags_follow_the_environments_machine(tag, machine, fits):
    assert (
        wheel_tags.tag_rank(wheel_tags.expand(tag), machine._replace(python="3.11.7")) is not None
    ) == fits


def test_the_best_wheel_comes_first_and_each_refusal_has_a_reason(server, tmp_path):
    def publish(version, tag="py3-none-any", **options):
        wheel = make_wheel(tmp_path, "demo", version, {}, tag=tag)
        server.publish(wheel, **options)
        return wheel.name

    pure, native = publish("1"), publish("1", "cp311-cp311-manylinux_2_17_x86_64")
    yanked, too_new = publish("2", yanked="broken"), publish("3", requires_python=">=3.12")
    publish("4", "cp311-cp311-win_amd64")
    files, environment = Index([server.index]).files("demo"), environment_on(Platform("x86_64", "2.28"))
    usable = usable_files(files, environment.platform, SpecifierSet("==2.*"))
    assert [file.filename for file in usable.wheels] == [native, pure]
    assert usable.refused == {
        "demo 4": "it has no wheel for Python 3.11.7 on x86_64, and no sdist",
        too_new: "it requires Python >=3.12",
        yanked: "it is yanked: broken",
    }
    assert usable_files(files, environment.platform, SpecifierSet("==2")).wheels[0].filename == yanked
