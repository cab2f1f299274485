import numpy as np

from tests.recall.faces import kinds, measure, needs_faces

pytestmark = needs_faces
SPLITS = 5


def test_clean_faces_lose_nothing_against_the_papers_method():
    spatial, paper = (measure("Black band", 0, SPLITS, method) for method in ("auto", "paper"))
    assert spatial[0] >= paper[0] - 0.02
    assert spatial[1] < paper[1]


def test_faces_are_recognised_under_every_kind_of_occluder():
    spatial, paper = (
        {kind: measure(kind, 0.375, SPLITS, method)[0] for kind in kinds()} for method in ("auto", "paper")
    )
    assert np.mean(list(spatial.values())) >= 0.7
    assert not {kind: (spatial[kind], paper[kind]) for kind in kinds() if spatial[kind] < paper[kind] - 0.02}
