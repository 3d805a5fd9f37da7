import pytest
import torch
import transformers
from media.samples import babble, scene, write

from mvfa.media.extraction import Extractor
from mvfa.media.recipe import FeatureRecipe


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """A folder of tiny random encoders."""
    folder, t = tmp_path_factory.mktemp("encoders"), transformers
    torch.manual_seed(0)
    blocks = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    sizes = {"layers": 4, "attention_heads": 2, "ffn_dim": 16}
    whisper = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    images = t.ViTImageProcessorPil()
    for name, config, preprocessor in [
        ("whisper", t.WhisperConfig(d_model=16, init_std=0.2, **whisper), t.WhisperFeatureExtractor()),
        ("wav2vec2", t.Wav2Vec2Config(conv_dim=[8] * 7, **blocks), t.Wav2Vec2FeatureExtractor()),
        ("vit", t.ViTConfig(**blocks), images),
        ("resnet", t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]), images),
    ]:
        t.AutoModel.from_config(config).save_pretrained(folder / name)
        preprocessor.save_pretrained(folder / name)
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
