import pytest
from media.samples import scene

from mvfa.media.decoding import MediaError
from mvfa.media.faces import follow_face


def colours(crops):
    return "".join("-" if crop is None else "rgb"[crop.mean((0, 1)).argmax()] for crop in crops)


def test_the_largest_face_is_followed_unless_another_is_chosen():
    pictures = [scene((5, 40, 100, "blue"), (150 + 9 * i, 20, 140, "red")) for i in range(2)]
    crops, notes = follow_face(pictures, 32)
    assert (colours(crops), notes) == ("rr", ["followed face 1 of 2 faces"])
    crops, notes = follow_face(pictures, 32, choice=0)
    assert (colours(crops), notes) == ("bb", ["followed face 0 of 2 faces"])
    with pytest.raises(MediaError, match=r"no face 2 \(2 found\)"):
        follow_face(pictures[:1], 32, choice=2)


def test_a_title_card_and_another_person_are_missing_frames():
    both = scene((5, 40, 100, "blue"), (150, 20, 140, "red"))
    crops, _ = follow_face([scene(), both, scene((5, 40, 100, "blue")), both, both], 32)
    assert colours(crops) == "-r-rr"


def test_a_small_face_in_a_wide_shot_is_found():
    crops, notes = follow_face([scene((900, 200, 170, "blue"), size=(1280, 720))], 32)
    assert (colours(crops), notes) == ("b", [])
