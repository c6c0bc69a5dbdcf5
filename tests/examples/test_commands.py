"""The Stable Diffusion example's commands, and its readers of users' folders."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from examples.diffusion.__main__ import main
from examples.diffusion.demo import small_config, write_tokenizer
from examples.diffusion.folder import read_config, read_model, read_tokenizer, write_model
from examples.diffusion.images import CaptionedImages
from examples.diffusion.model import StableDiffusion
from examples.diffusion.tokenizer import ClipTokenizer
from examples.diffusion.weights import ADAPTER_FILE
from jaxspeech import InputError
from jaxspeech.core.parameters import Structure, parameters_of
from tests.examples.small import CAPTIONS, image_folder
from tests.training.monitor.reading import events
from tests.training.runs import column

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffusion") / "model"
    structure = Structure(StableDiffusion(small_config(8, write_tokenizer(folder / "tokenizer"))))
    write_model(folder, structure.bind(structure.initialize(0)))
    return folder


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "model")


def read_images(images, folder):
    return CaptionedImages(images, read_tokenizer(folder, read_config(folder)), 8)


def command(*arguments, devices=1):
    variables = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    arguments = [sys.executable, "-m", "examples.diffusion", *map(str, arguments)]
    result = subprocess.run(arguments, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0 and "failed" not in result.stderr, result.stderr
    return result


@pytest.mark.long
@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("f16", 2e-3), ("bf16", 2e-2)])
def test_summaries_and_devices_do_not_change_the_losses(folder, tmp_path, precision, tolerance):
    images = image_folder(tmp_path / "images")
    settings = [
        f"precision={precision}",
        "data.batch_rows=4",
        "train.steps=6",
        "optimizer.learning_rate=1e-2",
    ]

    def train(name, *more, devices=1, grid=0):
        flags = ["--size", 16, "--sampling-steps", 2, "--grid", grid]
        command(
            "train", folder, images, f"output={tmp_path / name}", *settings, *more, *flags, devices=devices
        )
        return column(tmp_path / name)

    watched, plain = train("watched", "train.keep_every=2", grid=2), train("plain", "summaries.preset=none")
    assert watched == plain and len(plain) == 6
    assert len({(tmp_path / name / ADAPTER_FILE).read_bytes() for name in ("watched", "plain")}) == 1
    spread = train("spread", devices=4)
    print(f"{precision}: four devices differ by {np.abs(np.divide(spread, plain) - 1).max():.1e}")
    np.testing.assert_allclose(spread, plain, rtol=tolerance)
    tags = events(tmp_path / "watched").Tags()
    assert (
        tags["graph"] and tags["histograms"] and {"pictures/samples", "inputs/image"} <= set(tags["images"])
    )
    assert (tmp_path / "watched/landscape.png").exists() and (
        tmp_path / "watched/samples/000006.png"
    ).exists()
    assert json.loads((tmp_path / "watched/lineage.json").read_text())["starts"][0]["parent.name"] == str(
        folder
    )


@pytest.mark.long
def test_the_demos_samples_take_on_the_style(tmp_path):
    command = [sys.executable, "-m", "examples.diffusion", "--output", tmp_path, "--grid", "3"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "base: of 36 samples, 0 are neon" in printed and "adapted: of 36 samples, 36 are neon" in printed


def test_a_folder_as_the_released_ones_are_saved_gives_the_same_weights(folder, copy):
    """They have the autoencoder's older names, CLIP's position ids, and may have only an fp16 variant."""
    older = {".to_q.": ".query.", ".to_k.": ".key.", ".to_v.": ".value.", ".to_out.0.": ".proj_attn."}
    tensors = load_file(path := copy / "vae/diffusion_pytorch_model.safetensors")
    for new, old in older.items():
        tensors = {name.replace(new, old): tensor for name, tensor in tensors.items()}
    save_file(tensors, path.with_suffix(".fp16.safetensors"))
    path.unlink()
    ids = {"text_model.embeddings.position_ids": np.arange(6)[None]}
    save_file(load_file(path := copy / "text_encoder/model.safetensors") | ids, path)
    found, expected = (parameters_of(read_model(each, read_config(each))) for each in (copy, folder))
    assert found.keys() == expected.keys() and all(
        np.array_equal(found[name], expected[name]) for name in found
    )


@pytest.mark.slow
@pytest.mark.parametrize("pad", ["!", "<|endoftext|>"])
def test_a_vocabulary_and_merges_tokenise_as_transformers_does(copy, pad):
    transformers = pytest.importorskip("transformers")
    (copy / "tokenizer/special_tokens_map.json").write_text(json.dumps({"pad_token": pad}))
    captions = [*CAPTIONS, "green, red;\tblue?!", "e\N{COMBINING ACUTE ACCENT} 猫 1984", "a " * 30]
    theirs = transformers.CLIPTokenizer.from_pretrained(copy / "tokenizer", model_max_length=20)
    expected = theirs(captions, padding="max_length", truncation=True).input_ids
    assert ClipTokenizer(copy / "tokenizer", 20)(captions).tolist() == expected


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        (
            "unet/config.json",
            {"addition_embed_type": "text_time"},
            "unet/config.json: addition_embed_type is",
        ),
        ("unet/config.json", {"in_channels": 9}, "inpainting"),
        ("unet/config.json", {"layers_per_block": 2}, "the weights lack unet.down_blocks.0.attentions.1"),
        ("unet/config.json", {"attention_head_dim": [2]}, "one entry for each level"),
        ("unet/config.json", {"attention_head_dim": 3}, "3 heads"),
        ("vae/config.json", {"norm_num_groups": 5}, "8 channels do not divide into 5 groups"),
        (
            "scheduler/scheduler_config.json",
            {"prediction_type": "sample"},
            "json: prediction_type: Input should",
        ),
        (
            "vae/diffusion_pytorch_model.safetensors",
            None,
            "diffusion_pytorch_model.safetensors: cannot be read",
        ),
        ("tokenizer/vocab.json", None, "tokenizer: cannot be read"),
        ("text_encoder/config.json", None, "text_encoder/config.json: cannot be read"),
    ],
)
def test_a_model_that_cannot_be_run_as_diffusers_would_is_refused(copy, file, changes, message):
    path = copy / file
    path.write_text(json.dumps(json.loads(path.read_text()) | changes) if changes else "damaged")
    with pytest.raises(InputError, match=message):
        read_tokenizer(copy, config := read_config(copy))
        read_model(copy, config)


@pytest.mark.parametrize(
    "files",
    [
        {"A.TXT": "\ufeffa red, cross\r\n", ".hidden.png": ""},
        {"metadata.csv": '\ufeffFile_Name,Text\r\n\r\nA.PNG,"a red, cross"\r\n'},
        {"Metadata.csv": "My photos, 2026\nfile_name;caption\nA.PNG;a red, cross\n;\n"},
        {"metadata.jsonl": '\n{"file_name": "A.PNG", "Text": "a red, cross"}\n'},
    ],
)
def test_captions_as_people_save_them(folder, tmp_path, files):
    Image.new("RGBA", (30, 10)).save(tmp_path / "A.PNG")
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    images = read_images(tmp_path, folder)
    assert images.captions == ("a red, cross",)
    assert images[0]["image"].shape == (8, 8, 3) and (images[0]["image"] == 255).all()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "a.png: has no caption"),
        ({"a.txt": "", "b.jpg": "no picture", "b.txt": ""}, "b.jpg: cannot be read"),
        ({"metadata.csv": "file_name,text\na.png,red, round"}, "metadata.csv:2: has more cells"),
        (
            {"metadata.csv": "file_name,text\na.png,red\nb.png,blue"},
            r"metadata.csv:3: .*b.png: cannot be read",
        ),
        ({"metadata.jsonl": '{"file_name": "a.png"}'}, "metadata.jsonl:1: needs a file_name, and a text"),
        ({"metadata.jsonl": "\n{"}, "metadata.jsonl:2: cannot be read"),
    ],
)
def test_a_bad_image_or_caption_is_named(folder, tmp_path, files, message):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_images(tmp_path, folder)


def test_linked_folders_are_read_and_what_is_left_out_is_named(folder, tmp_path, caplog):
    (inner := tmp_path / "elsewhere").mkdir()
    (images := tmp_path / "images").mkdir()
    Image.new("RGB", (8, 8)).save(inner / "a.png")
    for path in (inner / "a.txt", images / "b.txt", images / "b.heic"):
        path.write_text("red")
    (images / "link").symlink_to(inner)
    (images / "loop").symlink_to(images)
    assert len(read_images(images, folder)) == 1 and "b.txt" in caplog.text


def test_a_command_ends_on_bad_input_with_one_line(folder, monkeypatch):
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    monkeypatch.setattr("logging.Logger.setLevel", lambda *_: None)
    with pytest.raises(SystemExit, match=r"^error: the size must be a positive multiple of 8, not 20$"):
        main(["sample", str(folder), "--prompt", "a", "--size", "20"])
    with pytest.raises(SystemExit, match=r"^error: the size must be a positive multiple of 8, not 0$"):
        main(["sample", str(folder), "--prompt", "a", "--size", "0"])
    with pytest.raises(SystemExit, match="diffusers adapts no VAE"):
        main(["train", str(folder), "images", "--size", "16", "lora.targets=*"])
