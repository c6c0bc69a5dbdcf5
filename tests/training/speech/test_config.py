import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech import InputError
from jaxspeech.training.config import OptimizerConfig
from jaxspeech.training.optimizer import make_schedule
from jaxspeech.training.speech.config import packaged_configs, read_config
from jaxspeech.training.speech.start import find_start


def read(tmp_path, text, *overrides, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_text(text, encoding)
    return read_config(str(tmp_path / "mine.yaml"), overrides).config()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_take_their_keys_type(tmp_path, encoding):
    text = "optimizer:\r\n  learning_rate: 1e-4\r\ndata: {train: no, valid: x}\r\n"
    config = read(tmp_path, text, "init=007", "data.valid=null", "data.speeds=[0.9, 1]", encoding=encoding)
    assert (config.optimizer.learning_rate, config.init, config.output) == (1e-4, "007", "runs/mine")
    assert (config.data.train, config.data.valid, config.data.speeds) == ("no", None, (0.9, 1.0))


def test_an_empty_section_and_a_list_without_brackets_are_accepted(tmp_path):
    config = read(tmp_path, "data:\n  # train: x\noptimizer:", "data.speeds=0.9", "train.freeze=head")
    assert (config.data.speeds, config.train.freeze, config.optimizer) == (
        (0.9,),
        ("head",),
        OptimizerConfig(),
    )


def test_epochs_on_the_command_line_replace_the_files_steps(tmp_path):
    loop = read(tmp_path, "train: {steps: 5}", "train.epochs=2").train
    assert (loop.steps, loop.epochs) == (None, 2)


def test_a_batch_limit_on_the_command_line_replaces_the_files(tmp_path):
    data = read(tmp_path, "data: {batch_seconds: 5}", "data.batch_tokens=9", "data.batch_utterances=2").data
    assert (data.with_size().batch_seconds, data.batch_tokens, data.batch_utterances) == (None, 9, 2)
    assert read(tmp_path, "seed: 0").data.with_size().batch_seconds == 60


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        (
            "seed: 1\ntrain:\n  stpes: 3",
            "seed=1",
            "mine.yaml:3: unknown key 'train.stpes'; did you mean 'train.steps'",
        ),
        ("seed: 1", "trian.steps=3", "command line: unknown key 'trian.steps'; did you mean 'train.steps'"),
        ("seed: 1", "learning_rate=3", "did you mean 'optimizer.learning_rate'"),
        ("train: {steps: 0}", "seed=1", "mine.yaml:1: train.steps is '0', but it should be greater than 0"),
        ("seed: 1", "optimizer.learning_rate=0,001", "is '0,001', but it should be a valid number"),
        ("seed: 1", "data.batch_seconds=nan", "finite"),
        ("seed: 1", "data=x", "should be a section"),
        ("data: {train: a}", "data=x", "also given a plain value"),
        ("seed: 1", "steps", "not of the form key=value"),
        ("seed: 1\nseed: 2", "seed=1", "mine.yaml:2: seed is set twice"),
        ("seed: 1\n  x: [", "seed=1", "mine.yaml:2: not valid YAML"),
        ("a: &a {b: *a}", "seed=1", "expected `key: value`"),
        ("", "seed=1", "expected lines"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, override, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, override)


def test_a_familys_own_keys_are_checked_too():
    written = read_config("demo", ["model.fbank.bin=3"])
    with pytest.raises(InputError, match=r"did you mean 'model\.fbank\.bins'"), written.locating():
        find_start(written.config())
    with pytest.raises(InputError, match="not a multiple of heads 5"):
        find_start(read_config("demo", ["model.heads=5"]).config())


def test_the_packaged_configs_parse():
    configs = {name: read_config(name).config() for name in packaged_configs()}
    assert set(configs) >= {"demo", "conformer_ctc", "wav2vec2_finetune", "conformer_hybrid", "paraformer"}
    families = {find_start(config).family.name for config in configs.values() if not config.init}
    assert families == {"conformer", "hybrid", "paraformer", "tdnn_lstm", "transducer", "wav2vec2"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("constant", [1, 1]),
        ("linear", [0.5, 0.25]),
        ("cosine", [0.5, 0.146447]),
        ("tri_stage", [1, 0.5]),
        ("inverse_sqrt", [(20 / 61) ** 0.5, (20 / 81) ** 0.5]),
    ],
)
def test_schedules_warm_up_and_then_decay(name, expected):
    schedule = make_schedule(OptimizerConfig(learning_rate=1.0, schedule=name, warmup_share=0.2), 100)
    np.testing.assert_allclose(schedule(jnp.array([0, 9, 19, 60, 80])), [0.05, 0.5, 1, *expected], rtol=1e-5)
