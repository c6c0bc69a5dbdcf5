"""Scores the weights of the moment on the validation utterances."""

import logging
from typing import Any

from jaxspeech.evaluation import Evaluation, describe_score, evaluate
from jaxspeech.recognizer import Recognizer
from jaxspeech.train.prepare import Run

_log = logging.getLogger(__name__)


class Validation:
    """One recogniser serves the whole run, so each of its shapes is compiled once."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._recognizer = Recognizer(run.bundle, run.structure.precision)
        self.latest: Evaluation | None = None

    def score(self, step: int) -> dict[str, Any]:
        """The keys to add to the step's record."""
        run = self._run
        if not run.dataset.valid:
            return {}
        self._recognizer.parameters = run.trainer.parameters
        evaluation = evaluate(self._recognizer, run.dataset.valid, run.bundle.tokenizer.normalizer)
        for problem in evaluation.problems:
            _log.warning("%s; not scored", problem)
        score, unscored = evaluation.score, len(evaluation.problems) + run.dataset.bad_valid_rows
        self.latest = evaluation if score.utterances else None
        if not score.utterances:
            return {"valid_unscored": unscored}
        _log.info("step %d: validation %s", step, describe_score(score, unscored))
        if score.empty_hypotheses > score.utterances / 2:
            _log.warning(
                f"{score.empty_hypotheses} of {score.utterances} hypotheses are empty: usual early on; "
                "if it lasts, train longer or change optimizer.learning_rate"
            )
        return {
            "valid_wer": score.wer,
            "valid_cer": score.cer,
            "valid_utterances": score.utterances,
            "valid_unscored": unscored,
            "valid_empty_share": score.empty_hypotheses / score.utterances,
        }
