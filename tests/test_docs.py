"""The examples of each page run, in order, in one namespace and in a folder that holds small stand-ins for the data.

Downloads are copies, training stops after one update, and OS-YCB has few scenes. `make` only rehearses.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from occfast import data, study
from tests.cli.running import run
from tests.data.idx import write_digits
from tests.recall.pictures import pictures

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in blocks if language != "text"]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    from tests.data.ycb.shapes import toys, write_toys

    root, digits = tmp_path_factory.mktemp("stand-ins"), data.read_digits()
    for train in (True, False):
        write_digits(root / "mnist", digits.images[:20], np.arange(20) % 10, train)
    write_toys(root / "meshes")
    (root / "my-meshes").mkdir()
    for name, mesh in toys().items():
        mesh.apply_scale(1000).export(root / "my-meshes" / f"{name}.ply")
    faces, people = pictures()
    for folder in ("photos", "new-photos", "clean", "occluded", "faces"):
        for number, (face, person) in enumerate(zip(faces, people, strict=True)):
            (root / folder / str(person)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(face).save(root / folder / str(person) / f"{number}.png")
    for name in ("cat.jpg", "a_left.png", "a_right.png"):
        Image.fromarray(faces[0]).save(root / name)
    return root


@pytest.fixture
def _in_small(stand_ins, tmp_path, monkeypatch):
    def download(name, folder, mirror=None):
        shutil.copytree(stand_ins / {"ycb": "meshes"}.get(name, name), folder, dirs_exist_ok=True)

    def generate_os_ycb(meshes, out, generate=data.generate_os_ycb, **options):
        generate(meshes, out, **options | {"scenes_per_object": 5, "workers": 1})

    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "here"))
    monkeypatch.setattr(data, "download", download)
    monkeypatch.setattr(data, "generate_os_ycb", generate_os_ycb)
    monkeypatch.setattr(study.Recipe, "updates", lambda recipe, scenes: 1)


def run_line(line):
    program, *arguments = shlex.split(re.sub(r"^(OCCFAST_\w+=\S+ )+|^torchrun .* -m ", "", line), comments=True)
    if program == "make":
        subprocess.run(["make", "--dry-run", "READY=", *arguments], cwd=ROOT, check=True, capture_output=True)
    else:
        assert program == "occfast"
        run(shlex.join(arguments))


@pytest.mark.usefixtures("_in_small")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page):
    namespace = {}
    for number, (language, code) in enumerate(examples(page), 1):
        assert language in ("python", "sh")
        if language == "sh":
            for line in filter(None, code.splitlines()):
                run_line(line)
        else:
            compiled = compile(code, f"{page.name}, example {number}", "exec")
            if "cuda" not in code or torch.cuda.is_available():
                exec(compiled, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
