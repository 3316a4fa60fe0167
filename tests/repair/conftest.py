import pytest

from support.breakage import Scene
from support.server import Server


@pytest.fixture
def tool():
    return "uv"


@pytest.fixture
def scene(tool, own_settings, make_venv, toy, tmp_path, shared):
    with Server() as server:
        scene = Scene(make_venv(pip=tool == "pip"), toy, server, tmp_path, shared)
        yield scene
        if scene.system:
            scene.system.close()
