"""Where projects publish the prebuilt wheels that PyPI lacks. A Fix names them. Nothing contacts them."""

from __future__ import annotations

import re
from typing import NamedTuple

from .frameworks import ABI


class Page(NamedTuple):
    packages: tuple[str, ...]
    option: str
    address: str
    """`{label}` is torch's own, as in `+cu126`, and `{device}` such a word even where it has none."""


_RELEASE_FILES = "https://github.com/{}/releases/expanded_assets/v{{version}}".format
PAGES = (
    Page(
        ("torch", "torchvision", "torchaudio", "torchtext", "torchcodec", "torchao", "xformers"),
        "--extra-index-url",
        "https://download.pytorch.org/whl/{label}",
    ),
    Page(
        ("pyg-lib", "torch-scatter", "torch-sparse", "torch-cluster", "torch-spline-conv"),
        "--find-links",
        "https://data.pyg.org/whl/torch-{series}.0+{device}.html",
    ),
    Page(
        ("mmcv", "mmcv-full"),
        "--find-links",
        "https://download.openmmlab.com/mmcv/dist/{device}/torch{series}.0/index.html",
    ),
    Page(("flash-attn",), "--find-links", _RELEASE_FILES("Dao-AILab/flash-attention")),
    Page(("causal-conv1d",), "--find-links", _RELEASE_FILES("Dao-AILab/causal-conv1d")),
    Page(("mamba-ssm",), "--find-links", _RELEASE_FILES("state-spaces/mamba")),
    Page(
        ("flash-attn", "causal-conv1d", "mamba-ssm", "deep-gemm", "megablocks", "deepspeed", "torch-scatter"),
        "--extra-index-url",
        "https://wheels.astral.sh/simple/{cuda}/",
    ),
)


def pages_for(name: str, version: str | None, torch_version: str, torch: ABI | None) -> list[Page]:
    """Those for the package `name` beside this torch, the best first. `torch` is None if it is damaged."""
    words = {}
    if version:
        words["version"] = version.partition("+")[0]
    if label := re.fullmatch(r".*\+(cpu|xpu|cu\d+|rocm[\d.]+)", torch_version):
        words["label"] = f"nightly/{label[1]}" if ".dev" in torch_version else label[1]
    if torch and torch.accelerator.startswith("cuda"):
        words["cuda"] = words["device"] = "cu" + "".join(re.findall(r"\d", torch.accelerator))
    elif torch and torch.accelerator == "cpu":
        words["device"] = "cpu"
    if torch:
        words["series"] = torch.series
    return [
        page._replace(address=page.address.format_map(words))
        for page in PAGES
        if name in page.packages and words.keys() >= set(re.findall(r"{(\w+)}", page.address))
    ]


def index_of_label(name: str, version: str) -> list[str]:
    """Return the option for the index of a build with a label such as `+cpu`, which no other index has."""
    pages = pages_for(name, None, version, None)
    return ["--index-url", pages[0].address] if pages else []
