"""The objects of OS-YCB, and how a folder of meshes becomes numbered classes."""

from dataclasses import dataclass
from pathlib import Path

from occfast.data.folders import list_folder, natural_order

# In the order of their class numbers in version 2 of the published set.
YCB_OBJECTS = tuple(
    """
    005_tomato_soup_can 072-a_toy_airplane 065-g_cups 063-b_marbles 027_skillet 036_wood_block 013_apple
    073-e_lego_duplo 028_skillet_lid 017_orange 070-b_colored_wood_blocks 015_peach 048_hammer 063-a_marbles
    073-b_lego_duplo 035_power_drill 054_softball 012_strawberry 065-b_cups 072-c_toy_airplane 062_dice
    040_large_marker 044_flat_screwdriver 037_scissors 011_banana 009_gelatin_box 014_lemon 016_pear 022_windex_bottle
    065-c_cups 072-d_toy_airplane 073-a_lego_duplo 065-e_cups 003_cracker_box 065-f_cups 070-a_colored_wood_blocks
    073-g_lego_duplo 033_spatula 043_phillips_screwdriver 055_baseball 073-d_lego_duplo 029_plate 052_extra_large_clamp
    021_bleach_cleanser 065-a_cups 019_pitcher_base 018_plum 065-h_cups 065-j_cups 065-d_cups 025_mug 032_knife
    065-i_cups 026_sponge 071_nine_hole_peg_test 004_sugar_box 056_tennis_ball 038_padlock 053_mini_soccer_ball
    059_chain 061_foam_brick 058_golf_ball 006_mustard_bottle 073-f_lego_duplo 031_spoon 051_large_clamp
    072-b_toy_airplane 050_medium_clamp 072-e_toy_airplane 042_adjustable_wrench 010_potted_meat_can 024_bowl
    073-c_lego_duplo 007_tuna_fish_can 008_pudding_box 057_racquetball 030_fork 002_master_chef_can 077_rubiks_cube
    """.split()  # noqa: SIM905
)
ARCHIVE_SUFFIX = "_google_16k.tgz"
YCB_MESH = "google_16k/textured.obj"

# Where an object comes in several formats, the first is taken: these carry textures most reliably.
_MESH_SUFFIXES = (".glb", ".gltf", ".obj", ".ply", ".off", ".stl")


@dataclass(frozen=True)
class Catalogue:
    """The name of every class, and the mesh file or YCB archive of each class number that has one."""

    classes: tuple[str, ...]
    files: dict[int, Path]

    @property
    def missing(self) -> list[str]:
        return [name for label, name in enumerate(self.classes) if label not in self.files]


def find_objects(root: Path) -> Catalogue:
    """Find the objects in a folder: one file, sub-folder or YCB archive each.

    If any belongs to OS-YCB, the classes are the published ones, followed by the user's own.
    """
    found = _mesh_files(root)
    for entry in list_folder(root):
        path = root / entry.name
        if entry.name.endswith(ARCHIVE_SUFFIX):
            found.setdefault(entry.name.removesuffix(ARCHIVE_SUFFIX), path)
        elif (path / YCB_MESH).is_file():
            found[entry.name] = path / YCB_MESH
        elif entry.is_dir() and (inside := list(_mesh_files(path).values())):
            if len(inside) > 1 or entry.name in found:
                raise ValueError(f"{path} must be one object, but it has several meshes in or beside it")
            found[entry.name] = inside[0]
    classes = tuple(sorted(found, key=natural_order))
    if found.keys() & set(YCB_OBJECTS):
        # The whole YCB collection has objects that OS-YCB leaves out.
        own = [name for name in classes if not found[name].as_posix().endswith((ARCHIVE_SUFFIX, YCB_MESH))]
        classes = (*YCB_OBJECTS, *(name for name in own if name not in YCB_OBJECTS))
    files = {label: found[name] for label, name in enumerate(classes) if name in found}
    if len(files) < 3:
        raise ValueError(
            f"a scene needs 3 objects, but {root} holds {len(files)}: put meshes ({', '.join(_MESH_SUFFIXES)}) there, "
            "or fetch YCB's with `occfast data download ycb`"
        )
    return Catalogue(classes, files)


def _mesh_files(folder: Path) -> dict[str, Path]:
    paths = [folder / entry.name for entry in list_folder(folder) if entry.is_file()]
    return {path.stem: path for suffix in reversed(_MESH_SUFFIXES) for path in paths if path.suffix.lower() == suffix}
