"""Average the weights of a run's best checkpoints into one model."""

from argparse import ArgumentParser, Namespace

from jaxspeech.cli.options import add_base_option, positive
from jaxspeech.io.files import new_folder, user_path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder of a training run")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--best", "-n", metavar="N", type=positive, help="average the N best (default: train.keep_best)")
    add("--steps", metavar="STEP", type=positive, nargs="+", help="average the checkpoints of these steps")
    text = "a new folder for the model (default: RUN/average, which is replaced)"
    parser.add_argument("--output", "-o", metavar="FOLDER", help=text)
    add_base_option(parser)


def run(options: Namespace) -> int:
    from jaxspeech.training.scores import Scores
    from jaxspeech.training.speech.average import average, best_steps
    from jaxspeech.training.speech.folder import SpeechFolder

    folder = SpeechFolder.with_checkpoints(user_path(options.run))
    output = folder.path / "average"
    if options.output is not None and user_path(options.output) != output:
        output = new_folder(options.output)
    steps = list(dict.fromkeys(options.steps)) if options.steps else best_steps(folder, options.best)
    average(folder, steps, options.base).save(output)
    grades = Scores.read(folder.scores).by_step
    for step in steps:
        print(f"step {step}: " + (f"validation {grade}" if (grade := grades.get(step)) else "no score"))
    print(f"Their average is in {output}")
    return 0
