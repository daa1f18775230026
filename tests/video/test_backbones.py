"""Each kind of backbone against the same model called directly."""

import json
import shutil
import sys
from fractions import Fraction
from importlib.util import find_spec

import av
import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file

from vmt_fairseq.cli.main import main
from vmt_fairseq.data import FeatureStore
from vmt_fairseq.errors import InputError
from vmt_fairseq.video.decoding import Segment
from vmt_fairseq.video.extractor import Extractor
from vmt_fairseq.video.joint_space import check_joint_vectors
from vmt_fairseq.video.settings import ExtractionSettings

SMALL = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
PATCHES = {**SMALL, "intermediate_size": 16, "image_size": 32, "patch_size": 8}
SIZES = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
FRAMES = [
    Image.fromarray(pixels)
    for pixels in np.random.default_rng(0).integers(0, 256, (4, 45, 70, 3), np.uint8)
]


def load(folder, grid=None, device="cpu"):
    return Extractor(ExtractionSettings([str(folder)], Fraction(25), 4, grid), torch.device(device))


def features(folder, **options):
    extractor = load(folder, **options)
    return extractor([extractor.prepare(Segment(FRAMES, lambda image: image))])[0]


def save(folder, make, config, processor=None):
    torch.manual_seed(0)
    model = make(config).eval().requires_grad_(False)
    processor = processor or hf.BitImageProcessorPil(**SIZES, **COLOURS)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def quarters(places):
    """The means of the four quarters of an (H, W, D) map, row by row."""
    return [part.mean((0, 1)) for half in places.chunk(2) for part in half.chunk(2, dim=1)]


def assert_close(found, expected):
    np.testing.assert_allclose(found, np.stack(list(expected)), atol=2e-5)


@pytest.fixture
def vit(tmp_path):
    save(tmp_path / "vit", hf.ViTForImageClassification, hf.ViTConfig(**PATCHES))
    return tmp_path / "vit"


IMAGE_MODELS = {
    "vit": lambda: (
        hf.ViTForImageClassification,
        hf.ViTConfig(**PATCHES),
        lambda model, pixels: model.vit(pixels).last_hidden_state,
        lambda tokens: (tokens[:, 0], tokens[0, 1:].view(4, 4, -1)),
    ),
    "registers": lambda: (
        hf.Dinov2WithRegistersModel,
        hf.Dinov2WithRegistersConfig(**PATCHES, num_register_tokens=9),
        lambda model, pixels: model(pixels).last_hidden_state,
        lambda tokens: (tokens[:, 0], tokens[0, 10:].view(4, 4, -1)),
    ),
    "clip": lambda: (
        hf.CLIPModel,
        hf.CLIPConfig(vision_config=PATCHES, text_config={**SMALL, "vocab_size": 9}),
        lambda model, pixels: model.get_image_features(pixels),
        lambda out: (out.pooler_output, out.last_hidden_state[0, 1:].view(4, 4, -1)),
    ),
    "siglip": lambda: (
        hf.SiglipModel,
        hf.SiglipConfig(vision_config=PATCHES, text_config={**SMALL, "vocab_size": 9}),
        lambda model, pixels: model.get_image_features(pixels),
        lambda out: (out.pooler_output, out.last_hidden_state[0].view(4, 4, -1)),
    ),
    "swin": lambda: (
        hf.SwinModel,
        hf.SwinConfig(image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2),
        lambda model, pixels: model(pixels).last_hidden_state,
        lambda tokens: (tokens.mean(1), tokens[0].view(4, 4, -1)),
    ),
    "resnet": lambda: (
        hf.ResNetForImageClassification,
        hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
        lambda model, pixels: model.resnet(pixels).last_hidden_state,
        lambda maps: (maps.mean((2, 3)), maps[0].permute(1, 2, 0)),
    ),
}


@pytest.mark.parametrize("kind", IMAGE_MODELS)
def test_an_image_model_sees_the_middle_frame(tmp_path, kind):
    make, config, call, read = IMAGE_MODELS[kind]()
    model, processor = save(tmp_path, make, config)
    pooled, places = read(call(model, processor(FRAMES[2], return_tensors="pt").pixel_values))
    assert_close(features(tmp_path), pooled)
    assert_close(features(tmp_path, grid=2), quarters(places))


def test_siglip_2_keeps_each_pictures_shape_within_one_batch(tmp_path):
    vision = {**SMALL, "intermediate_size": 16, "patch_size": 8, "num_patches": 16}
    config = hf.Siglip2Config(vision_config=vision, text_config={**SMALL, "vocab_size": 9})
    processor = hf.Siglip2ImageProcessorPil(patch_size=8, max_num_patches=16)
    model, _ = save(tmp_path, hf.Siglip2Model, config, processor)
    pictures = [FRAMES[0], FRAMES[1].crop((0, 0, 20, 45))]
    extractor = load(tmp_path)
    found = extractor([extractor.prepare(Segment([each], lambda it: it)) for each in pictures])
    expected = model.get_image_features(**processor(pictures, return_tensors="pt")).pooler_output
    assert_close(found[:, 0], expected)
    check_joint_vectors(extractor.record, tmp_path, features="f.h5", model="siglip 2")


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_the_record_tells_a_models_joint_vectors_from_all_others(tmp_path, vit, kind):
    make, config, *_ = IMAGE_MODELS[kind]()
    model, _ = save(tmp_path, make, config)

    def check(*backbones, **settings):
        record = Extractor(ExtractionSettings(backbones, **settings), torch.device("cpu")).record
        check_joint_vectors(record, tmp_path, features="f.h5", model=kind)

    check(str(tmp_path))
    check_joint_vectors(None, tmp_path, features="imported.h5", model=kind)
    with pytest.raises(InputError, match="another model"):
        check(str(vit))
    with pytest.raises(InputError, match="2 backbones"):
        check(str(tmp_path), str(vit))
    with pytest.raises(InputError, match="--grid"):
        check(str(tmp_path), grid=1)
    if kind == "clip":
        with pytest.raises(InputError, match="before CLIP's projection"):
            check(str(tmp_path), project=False)
        model.visual_projection.weight[0, 0] += 1
        model.save_pretrained(shutil.copytree(vit, tmp_path / "tuned"))
        with pytest.raises(InputError, match="another projection"):
            check(str(tmp_path / "tuned"))


def video_model(kind):
    config = {**PATCHES, "num_frames": 4}
    if kind == "videomae":
        return hf.VideoMAEModel, hf.VideoMAEConfig(**config)
    if kind == "timesformer":
        return hf.TimesformerModel, hf.TimesformerConfig(**config)
    if kind == "vivit":
        del config["patch_size"]
        return hf.VivitModel, hf.VivitConfig(**config, tubelet_size=[2, 8, 8])
    predictor = {f"pred_{name}": value for name, value in SMALL.items()}
    return hf.VJEPA2Model, hf.VJEPA2Config(**SMALL, **predictor, crop_size=32, patch_size=8)


@pytest.mark.parametrize("kind", ["videomae", "timesformer", "vivit", "vjepa2"])
def test_a_video_model_sees_all_frames(tmp_path, kind):
    from transformers.models.vivit.image_processing_vivit import VivitImageProcessor

    processor = VivitImageProcessor if kind == "vivit" else hf.VideoMAEImageProcessorPil
    model, processor = save(tmp_path, *video_model(kind), processor(**SIZES, **COLOURS))
    tokens = model(processor(FRAMES, return_tensors="pt").pixel_values).last_hidden_state[0]
    if kind == "timesformer":
        pooled, places = tokens[0], tokens[1:].view(4, 4, 4, -1).mean(2)
    elif kind == "vivit":
        pooled, places = tokens[0], tokens[1:].view(2, 4, 4, -1).mean(0)
    else:
        pooled, places = tokens.mean(0), tokens.view(2, 4, 4, -1).mean(0)
    assert_close(features(tmp_path), [pooled])
    assert_close(features(tmp_path, grid=2), quarters(places))


@pytest.mark.skipif(not find_spec("torchvision"), reason="video processors need torchvision")
@pytest.mark.parametrize("kind", ["VideoMAE", "Timesformer", "Vivit", "VJEPA2"])
def test_a_video_processors_settings_give_its_pixels(tmp_path, kind):
    processor = getattr(hf, f"{kind}VideoProcessor")(**SIZES)
    model, _ = save(tmp_path, *video_model(kind.lower()), processor)
    (pixels,) = processor(FRAMES, return_tensors="pt").values()
    tokens = model(pixels).last_hidden_state[0]
    pooled = tokens[0] if kind in ("Timesformer", "Vivit") else tokens.mean(0)
    assert torch.cosine_similarity(torch.tensor(features(tmp_path)[0]), pooled, dim=0) > 0.9999


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_vit", "resnext26ts", "swin_tiny_patch4_window7_224"]
)
def test_a_timm_model(tmp_path, name):
    timm = pytest.importorskip("timm")
    model = timm.create_model(name).eval().requires_grad_(False)
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    hidden = model.forward_features(transform(FRAMES[2])[None])
    assert_close(features(tmp_path), model.forward_head(hidden, pre_logits=True))
    places = (
        hidden[0, 1:] if "vit" in name else hidden[0] if "swin" in name else hidden[0].movedim(0, 2)
    )
    assert_close(features(tmp_path, grid=1), [places.flatten(0, -2).mean(0)])


def test_a_timm_model_without_timm_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(InputError, match="Install timm"):
        load(tmp_path)


def test_the_record_follows_weights_and_preprocessing_but_not_the_place(vit, tmp_path):
    record = load(vit).record
    moved = shutil.copytree(vit, tmp_path / "elsewhere")
    hf.AutoModel.from_pretrained(vit).save_pretrained(moved)  # No head, and a random pooler.
    assert load(moved).record == record
    assert str(tmp_path) not in json.dumps([record, load(moved).names])
    edit_json(moved / "preprocessor_config.json", do_normalize=False)
    assert load(moved).record != record
    weights = load_file(vit / "model.safetensors")
    weights["vit.layernorm.bias"][0] += 1e-3
    save_file(weights, vit / "model.safetensors")
    assert load(vit).record != record


def test_missing_weights_are_not_made_up(vit):
    edit_json(vit / "config.json", num_hidden_layers=2)
    with pytest.raises(InputError, match="weights are incomplete"):
        load(vit)


def test_a_model_that_masks_at_random_is_refused(tmp_path):
    save(tmp_path, hf.ViTMAEModel, hf.ViTMAEConfig(**PATCHES, initializer_range=1.0))
    with pytest.raises(InputError, match="random"):
        load(tmp_path)


def test_a_processor_must_give_one_size_and_a_map_must_fill_the_grid(vit):
    with pytest.raises(InputError, match="4 by 4 is too small"):
        load(vit, grid=5)
    edit_json(vit / "preprocessor_config.json", do_center_crop=False)
    with pytest.raises(InputError, match="one size"):
        load(vit)


def test_no_code_runs_from_a_models_folder(vit, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    expected = features(vit)
    (vit / "custom.py").write_text(f"open({str(vit / 'ran')!r}, 'w')")
    custom = dict.fromkeys(("AutoConfig", "AutoModel", "AutoImageProcessor"), "custom.Class")
    edit_json(vit / "preprocessor_config.json", auto_map=custom)
    edit_json(vit / "config.json", auto_map=custom, attn_implementation="not-an-implementation")
    assert_close(features(vit), expected)
    edit_json(vit / "config.json", model_type="custom")
    with pytest.raises(InputError, match="custom code"):
        load(vit)
    assert not (vit / "ran").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_features_and_the_record_of_the_cpu(vit, brightness):
    for backbone in (vit, brightness):
        assert load(backbone, device="cuda").record == load(backbone).record
        np.testing.assert_allclose(features(backbone, device="cuda"), features(backbone), atol=0.01)


def test_real_clips_match_dinov2_called_directly(real_data, tmp_path):
    name = "facebook/dinov2-small"
    try:
        processor = hf.AutoImageProcessor.from_pretrained(name)
        model = hf.AutoModel.from_pretrained(name).requires_grad_(False)
    except OSError:
        pytest.skip(f"cannot download {name}")
    # Segments of ten seconds keep this quick.
    options = "--fps", "1", "--segment-length", "10", "--out", str(tmp_path / "f.h5")
    assert main(["features", "extract", str(real_data / "videos"), *options]) == 0
    store = FeatureStore(tmp_path / "f.h5")
    paths = sorted((real_data / "videos").iterdir())
    assert sorted(store) == sorted(path.stem for path in paths)
    assert (store.backbone_names, store["bottle-detection"].shape) == ([name], (4, 384))
    for path in paths:
        with av.open(path) as file:
            frames = [frame for _, frame in zip(range(330), file.decode(video=0), strict=False)]
        seconds = min(10, int(frames[-1].time - frames[0].time) + 1)
        shown = [f for f in frames if f.time - frames[0].time <= seconds // 2 + 1e-6][-1]
        image = shown.to_image().rotate(shown.rotation, expand=True)
        direct = model(**processor(image, return_tensors="pt")).pooler_output[0]
        assert torch.cosine_similarity(torch.tensor(store[path.name][0]), direct, dim=0) > 0.9999
