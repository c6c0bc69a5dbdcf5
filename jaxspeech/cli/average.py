"""Average the weights of a run's best checkpoints into one model."""

from argparse import ArgumentParser, Namespace

from jaxspeech.cli.options import positive
from jaxspeech.core.errors import InputError
from jaxspeech.core.files import folder_names, user_path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--best", "-n", metavar="N", type=positive, help="how many (default: the run's train.keep_best)"
    )
    choice.add_argument("--steps", metavar="STEP", type=positive, nargs="+", help="these checkpoints instead")
    parser.add_argument(
        "--output", "-o", metavar="FOLDER", help="a new folder (default: RUN/average, replaced)"
    )


def run(options: Namespace) -> int:
    from jaxspeech.train.average import average, best_steps
    from jaxspeech.train.folder import RunFolder
    from jaxspeech.train.scores import Scores

    path = user_path(options.run)
    output = path / "average" if options.output is None else user_path(options.output)
    if "run.json" not in folder_names(path):
        raise InputError(f"{path}: is not a run folder; it has no run.json")
    if output != path / "average" and (output.is_file() or not output.name or folder_names(output)):
        raise InputError(f"{output}: already exists; give --output a new folder")
    folder = RunFolder(path)
    if not folder.resuming:
        raise InputError(f"{path}: this run has saved no checkpoint yet")
    steps = list(dict.fromkeys(options.steps)) if options.steps else best_steps(folder, options.best)
    average(folder, steps).save(output)
    grades = Scores.read(folder.scores).grades
    for step in steps:
        grade = grades.get(step)
        print(
            f"step {step}: "
            + (f"validation WER {grade.wer:.2f}%, CER {grade.cer:.2f}%" if grade else "no score")
        )
    print(f"Their average is in {output}")
    return 0
