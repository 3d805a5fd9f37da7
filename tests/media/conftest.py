import pytest
from media.samples import babble, save_encoders, scene, write

from mvfa.media.extraction import Extractor
from mvfa.media.recipe import FeatureRecipe


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """A folder of tiny random encoders."""
    folder = tmp_path_factory.mktemp("encoders")
    save_encoders(folder)
    return folder


@pytest.fixture
def extractor(encoders, tmp_path):
    """Makes extractors on the tiny encoders, each with an empty cache unless they name the same one."""
    made = []

    def make(audio="whisper", video="vit", cache=None, **settings):
        recipe = FeatureRecipe(audio_encoder=str(encoders / audio), video_encoder=str(encoders / video), **settings)
        made.append(Extractor(recipe, tmp_path / (cache or f"cache{len(made)}")))
        return made[-1]

    return make


@pytest.fixture(scope="session")
def talk(tmp_path_factory):
    """Two seconds of a talking head."""
    pictures = [scene((80 + 3 * i, 20, 140)) for i in range(8)]
    return write(tmp_path_factory.mktemp("talk") / "talk.mp4", babble(2), pictures)
