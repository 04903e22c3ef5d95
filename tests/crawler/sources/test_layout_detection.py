import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.sources.layout_detection import AmbiguousLayoutError, Directory, DirectoryRole, LayoutDetector


def expand_pattern(pattern):
    """Return the paths of `a,b/c,d/1.jpg`, in which each component lists alternatives."""
    paths = [()]
    for component in pattern.split("/"):
        paths = [(*path, name) for path in paths for name in component.split(",")]
    return paths


def detect_people(*patterns, roster=()):
    root = Directory()
    for pattern in patterns:
        for parts in expand_pattern(pattern):
            root.add_photo(parts)
    LayoutDetector(lambda name: name in roster).assign_roles(root)
    return {directory.name for directory in root.iter_descendants() if directory.role is DirectoryRole.PERSON}


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["train,val/ann,bob/1.jpg"], "ann,bob"),
        (["Dataset/Training Set,Test Set/s1,s2/1.pgm"], "s1,s2"),
        (["train/train/ann,bob/1.jpg", "val/cy/1.jpg", "test/1.jpg,2.jpg"], "ann,bob,cy"),
        (["lfw-deepfunneled/lfw-deepfunneled/Ann_Lee,Bo_Li/1.jpg"], "Ann_Lee,Bo_Li"),
        (["vggface2_train/train/n000002,n000003/1.jpg", "vggface2_test/test/n000001/1.jpg"], "n000001,n000002,n000003"),
        (["CASIA-WebFace/0000045,0000099/001.jpg"], "0000045,0000099"),
        (["ms1m/imgs/0,1,2001/1.jpg"], "0,1,2001"),
        (["test/data/African,Asian,Caucasian,Indian/m.0a1,m.0b2/1.jpg"], "m.0a1,m.0b2"),
        (["race_per_7000/African,Asian/m.0a1,m.0b2/1.jpg"], "m.0a1,m.0b2"),
        (["White,Black/ann,bob/1.jpg"], "ann,bob"),
        (["Asian_01,Asian_02,White 1/1.jpg"], "Asian_01,Asian_02,White 1"),
        (["cfp-dataset/Data/Images/001,002/frontal,profile/01.jpg"], "001,002"),
        (["001,002/frontal,profile/01.jpg"], "001,002"),
        (["frame_images_DB/Ann_Lee,Bo_Li/0,3/0.555.jpg"], "Ann_Lee,Bo_Li"),
        (["YouTubeFaces/aligned_images_DB,frame_images_DB/Ann_Lee,Bo_Li/1/1.jpg"], "Ann_Lee,Bo_Li"),
        (["id10001,id10002/Y8hIVOBuels,zjwijMp0Qyw/1.jpg"], "id10001,id10002"),
        (["001,002,003/0,1/1.jpg"], "001,002,003"),
        (["actors,actresses/faces,images/Ann_Lee,Bo_Li/1.jpg"], "Ann_Lee,Bo_Li"),
        (["AFDB_face_dataset,AFDB_masked_face_dataset/aidai,anhu/0.jpg"], "aidai,anhu"),
        (["with_mask,without_mask/ann,bob/1.jpg"], "ann,bob"),
        (["ann,bob/with_mask,without_mask/1.jpg"], "ann,bob"),
        (["ann,bob/train,test/1.jpg"], "ann,bob"),
        (["ann,bob/photos/2019,2020/1.jpg"], "ann,bob"),
        (["Ann,Bob/Summer Trip,2020-05 Rome/1.jpg"], "Ann,Bob"),
        (["2019,2020/Ann,Bob/1.jpg"], "Ann,Bob"),
        (["frontal,profile/001,002/1.jpg"], "001,002"),
        (["face1,face2,Cam/1.jpg"], "face1,face2,Cam"),
        (["part1,part2/ann,bob/1.jpg"], "ann,bob"),
        (["politicians,athletes/Ann Lee,Bo Li/1.jpg"], "Ann Lee,Bo Li"),
        (["Judges/Ann_Lee/Ann_Lee_0001.jpg", "Real Madrid/Bo_Li/Bo_Li_0001.jpg"], "Ann_Lee,Bo_Li"),
        (["a/ann,al/1.jpg", "b/bob/1.jpg"], "ann,al,bob"),
        (["kaggle1,kaggle2/train/ann,bob/1.jpg"], "ann,bob"),
        (["Ann,Val,Dev,White,Black,Val Kilmer,Neil Young/1.jpg"], "Ann,Val,Dev,White,Black,Val Kilmer,Neil Young"),
        (["ann,bob,unknown,test/1.jpg"], "ann,bob"),
        (["train/ann,bob,cy/1.jpg", "viz/loss.png"], "ann,bob,cy"),
        (["ann,bob/1.jpg", "cy/rome,oslo/1.jpg"], "ann,bob,cy"),
        (["Ann/2019,2020/1.jpg"], "Ann"),
        (["Img/img_align_celeba/000001.jpg"], ""),
        (["train,val/1.jpg"], ""),
    ],
)
def test_detector_finds_people_in_public_layouts(patterns, expected):
    assert detect_people(*patterns) == set(filter(None, expected.split(",")))


@pytest.mark.parametrize(
    "pattern", ["red,blue/ann,bob/1.jpg", "Ann,Bob/New York,San Jose/1.jpg", "000,001/1001,1002/1.jpg"]
)
def test_detector_refuses_ambiguous_levels(pattern):
    with pytest.raises(AmbiguousLayoutError, match="--person-level 1 or --person-level 2"):
        detect_people(pattern)


@pytest.mark.parametrize("roster", [("red", "blue"), ("ann", "bob")])
def test_detector_resolves_ambiguity_by_roster(roster):
    assert detect_people("red,blue/ann,bob/1.jpg", roster=roster) == set(roster)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    upper_levels=st.lists(
        st.sampled_from(["images", "train,val", "African,Asian", "my_dataset", "set1,set2"]), max_size=3
    ),
    people=st.sampled_from(["Ann Lee,Bo Li", "n000001,n000002", "ann,bob", "0001,0002", "张伟,王芳"]),
    lower_levels=st.lists(st.sampled_from(["frontal,profile", "2019,2020", "video_1", "masked"]), max_size=1),
)
def test_detector_finds_people_between_any_known_levels(upper_levels, people, lower_levels):
    assert detect_people("/".join([*upper_levels, people, *lower_levels, "1.jpg"])) == set(people.split(","))
