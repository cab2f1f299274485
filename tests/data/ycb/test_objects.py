import pytest

from occfast.data.ycb.objects import YCB_OBJECTS, find_objects


def catalogue(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return find_objects(root)


def test_ycb_objects_keep_their_published_numbers(tmp_path):
    ycb = ("013_apple_google_16k.tgz", "077_rubiks_cube/google_16k/textured.obj", "005_tomato_soup_can.glb")
    found = catalogue(tmp_path, *ycb, "001_chips_can_google_16k.tgz", "mine.stl")
    assert len(set(YCB_OBJECTS)) == 79
    assert found.classes == (*YCB_OBJECTS, "mine")
    assert list(found.files) == [0, 6, 78, 79]
    assert len(found.missing) == 76


def test_a_users_objects_are_numbered_in_natural_order(tmp_path):
    found = catalogue(
        tmp_path, "toy10.OBJ", "toy10.stl", "toy10.mtl", "toy2/model.gltf", "Zoë.ply", "._Zoë.ply", "a.txt"
    )
    assert found.classes == ("toy2", "toy10", "Zoë")
    assert [path.name for path in found.files.values()] == ["model.gltf", "toy10.OBJ", "Zoë.ply"]


@pytest.mark.parametrize(
    ("names", "message"), [(["a.obj", "b.obj"], "needs 3 objects"), (["a/1.obj", "a/2.obj"], "must be one object")]
)
def test_a_folder_that_is_not_a_set_of_objects_is_refused(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        catalogue(tmp_path, *names)
