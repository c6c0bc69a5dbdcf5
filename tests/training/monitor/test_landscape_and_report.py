import base64
import io
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import soundfile
from PIL import Image

from jaxspeech import Batch, Padded
from jaxspeech.data.manifest import read_manifest
from jaxspeech.models.zoo import open_model
from jaxspeech.training.monitor.landscape.planes import principal_plane, random_plane
from tests.training.runs import run


def test_the_principal_plane_is_that_of_a_singular_value_decomposition():
    points = np.random.default_rng(0).standard_normal((6, 30)).cumsum(axis=0).astype(np.float32)
    points -= points[-1]
    plane = principal_plane([{"a": point[:10], "b": point[10:].reshape(4, 5)} for point in points])
    left, values, right = np.linalg.svd(points.astype(float))
    np.testing.assert_allclose(abs(plane.path), abs(left[:, :2] * values[:2]), atol=1e-4)
    np.testing.assert_allclose(plane.shares, (values**2 / sum(values**2))[:2], rtol=1e-5)
    np.testing.assert_allclose([abs(each["a"]) for each in plane.directions], abs(right[:2, :10]), atol=1e-5)


def test_a_random_direction_has_each_filters_own_length_and_leaves_vectors():
    generator = np.random.default_rng(0)
    centre = {
        name: generator.standard_normal(shape)
        for name, shape in {"s.kernel": (2, 9, 4), "s.bias": (2, 4), "conv": (3, 5, 4)}.items()
    }
    first, second = random_plane(centre, [centre], lambda name: name.startswith("s."), 0).directions
    for name, axes in (("s.kernel", 1), ("conv", (0, 1))):
        np.testing.assert_allclose(
            np.square(first[name]).sum(axes), np.square(centre[name]).sum(axes), rtol=1e-5
        )
    assert not first["s.bias"].any() and (first["conv"] != second["conv"]).all()


def test_the_landscape_passes_through_the_runs_own_loss(toy, tmp_path):
    folder = tmp_path / "run"
    run(*toy, "train.steps=8", "train.keep_every=2", "train.save_every=1")

    def landscape(*options):
        assert run("landscape", folder, "--grid", 3, *options).status == 0
        return json.loads((folder / "landscape.json").read_text())

    bundle, rows = open_model(str(folder)), read_manifest(tmp_path / "data/train.jsonl").utterances
    audio = Padded.from_rows([soundfile.read(row.audio, dtype="float32")[0] for row in rows])
    labels = Padded.from_rows([np.int32(bundle.tokenizer.encode(row.text)) for row in rows])
    expected = (
        bundle.structure()
        .bind(bundle.parameters)
        .loss(Batch(audio, labels, np.arange(20)))
        .terms["ctc"]
        .mean()
    )
    around = landscape("--directions", "random")
    assert around["loss"][1][1] == pytest.approx(float(expected), rel=1e-5) != around["loss"][0][0]
    assert [point["step"] for point in around["path"]] == [2, 4, 6, 7, 8] and around["samples"] == 20
    along = landscape("--interval", 3, 7, "--samples", 5)
    assert (along["directions"], along["samples"], sum(along["shares"])) == ("pca", 5, pytest.approx(1))
    assert all(along[axis][0] < point[axis] < along[axis][-1] for point in along["path"] for axis in "xy")
    assert Image.open(folder / "landscape.png").width > 800
    for options, message in [
        (["--steps", 3], "no checkpoint of step 3"),
        (["--interval", 7, 8, "--directions", "pca"], "train.keep_every"),
        (["--grid", 1], "--grid is 1"),
    ]:
        refused = run("landscape", folder, *options)
        assert (refused.status, len(refused.err.splitlines())) == (1, 1) and message in refused.err


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_users_text_stays_text(toy, tmp_path):
    valid, hostile = tmp_path / "data/valid.jsonl", "<script>alert(1)</script>"
    valid.write_text(valid.read_text().replace('"a"', f'"{hostile} b c d"'))
    first, second, output = tmp_path / "run", tmp_path / "<img src=x> $\\bad$", tmp_path / "out/report.html"
    run(*toy, "train.steps=3")
    shutil.copytree(first, second)
    for name in ("lineage.json", "validation.json"):  # as an older release left it
        (second / name).unlink()
    with (second / "metrics.jsonl").open("a") as file:
        file.write(
            '{"step": 4, "loss": null, "skipped": true, "loss_scale": 512.0, "overflow": "<b>"}'
            '\n{"step": 5, "lo'
        )
    (tmp_path / "data/21.flac").unlink()
    result = run("report", first, second, "--output", output)
    assert result.status == 0 and "metrics.jsonl:5" in result.err and "21.flac" in result.err
    assert json.loads((first / "validation.json").read_text())["summary"] in Page(output).text
    assert "unfinished" not in output.read_text()
    assert json.loads((first / "lineage.json").read_text())["starts"][0]["planned_steps"] == 3
    page = Page(output)
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    assert all(
        part in page.text for part in (hostile, second.name, "512.0<b>", "versions.jax", "Training loss")
    )
    sources = [(tag, attributes["src"]) for tag, attributes in page.tags if "src" in attributes]
    assert all(source.startswith("data:") for _, source in sources)
    clip = next(source for tag, source in sources if tag == "audio").partition(",")[2]
    assert soundfile.info(io.BytesIO(base64.b64decode(clip))).duration in (0.75, 0.8125)
    assert sum(attributes.get("class") == "pair delete" for _, attributes in page.tags) > 1  # one is the key
    assert "is not a run folder" in run("report", tmp_path / "data", "--output", output).err
    assert "ends in .html" in run("report", first, "--output", first / "run.json").err
