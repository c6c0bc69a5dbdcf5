"""Scores the weights of the moment on the validation utterances, each host its own share."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax

from jaxspeech.data.corpus import fingerprint
from jaxspeech.evaluation import Evaluation, describe_score, evaluate, evaluation_of
from jaxspeech.recognizer import Recognizer
from jaxspeech.searching import choose_search
from jaxspeech.train import hosts
from jaxspeech.train.checkpoints import Damaged
from jaxspeech.train.memory import if_out_of_memory
from jaxspeech.train.prepare import Run
from jaxspeech.train.saver import Saver
from jaxspeech.train.scores import Grade, Scores
from jaxspeech.transcript import NOT_FINITE

_log = logging.getLogger(__name__)

# Between this many utterances, a host looks for a signal to stop.
_AT_ONCE = 256


class Validation:
    """One recogniser serves the whole run, so each of its shapes is compiled once."""

    def __init__(self, run: Run, step: int, should_stop: Callable[[], object]) -> None:
        self._run, self._should_stop = run, should_stop
        self._recognizer = Recognizer(
            run.bundle, run.structure.precision, run.trainer.placement.by_local_row, choose_search(run.bundle)
        )
        self.latest: Evaluation | None = None
        with hosts.together():
            self.scores = Scores.read(run.folder.scores).up_to(step)
        self._outdated: set[int] = set()
        if self.scores.data != (data := fingerprint(run.dataset.valid)):
            self._outdated, self.scores = set(self.scores.grades), Scores(data)
        self._write()

    def rank_again(self, saver: Saver) -> None:
        """After a change of the validation set. The old scores stay on disk until all are replaced."""
        if not self._outdated:
            return
        _log.warning("the validation set has changed, so the ranked checkpoints are scored again")
        steps = sorted(self._outdated.intersection(saver.steps))
        for step in steps:
            with suppress(Damaged):
                saver.load(step)
                self.record(step)
        saver.load(saver.steps[-1])
        self.latest = self.latest if saver.steps[-1] in steps else None
        if not any(hosts.exchange(self._should_stop())):
            self._outdated = set()
            self._write()

    def record(self, step: int) -> dict[str, Any]:
        """Scores and ranks the step. Gives the keys for its record; none if a signal cut it short."""
        if not self._run.dataset.valid or (evaluation := self.evaluate(step)) is None:
            return {}
        score, unscored = evaluation.score, len(evaluation.problems) + self._run.dataset.bad_valid_rows
        failed = sum(NOT_FINITE in problem for problem in evaluation.problems)  # bad files are not its fault
        self.scores.grades[step] = Grade(failed, score.wer, score.cer) if score.utterances else None
        self._write()
        if not score.utterances:
            return {"valid_unscored": unscored}
        return {
            "valid_wer": score.wer,
            "valid_cer": score.cer,
            "valid_utterances": score.utterances,
            "valid_unscored": unscored,
            "valid_empty_share": score.empty_hypotheses / score.utterances,
        }

    def evaluate(self, step: int) -> Evaluation | None:
        if None in (shares := hosts.exchange(self._own_share())):
            return None
        evaluation = evaluation_of(*([text for share in shares for text in share[kind]] for kind in range(3)))
        for problem in evaluation.problems:
            _log.warning("%s; not scored", problem)
        score, unscored = evaluation.score, len(evaluation.problems) + self._run.dataset.bad_valid_rows
        self.latest = evaluation if score.utterances else None
        if score.utterances:
            _log.info("step %d: validation %s", step, describe_score(score, unscored))
        if score.empty_hypotheses > score.utterances / 2:
            _log.warning(
                f"{score.empty_hypotheses} of {score.utterances} hypotheses are empty: usual early on; "
                "if it lasts, train longer or change optimizer.learning_rate"
            )
        return evaluation

    def _own_share(self) -> list[list[str]] | None:
        """References, hypotheses and problems."""
        run, process, processes = self._run, jax.process_index(), jax.process_count()
        valid, on_own_devices = run.dataset.valid, run.trainer.placement.on_own_devices
        own = valid[len(valid) * process // processes : len(valid) * (process + 1) // processes]
        self._recognizer.parameters = {
            name: on_own_devices(value) for name, value in sorted(run.trainer.parameters.items())
        }
        share: list[list[str]] = [[], [], []]
        advice = "validate on shorter clips, or leave more room with train.accumulate"
        with hosts.together(), if_out_of_memory(f"validation ran out of memory; {advice}"):
            for first in range(0, len(own), _AT_ONCE):
                if self._should_stop():
                    break
                part = evaluate(
                    self._recognizer, own[first : first + _AT_ONCE], run.bundle.tokenizer.scored_form
                )
                share = [share[0] + part.references, share[1] + part.hypotheses, share[2] + part.problems]
        self._recognizer.parameters = {}  # under FSDP they are a whole copy
        return share if len(share[0]) + len(share[2]) == len(own) else None

    def _write(self) -> None:
        with hosts.together():
            if hosts.is_main() and not self._outdated:
                self.scores.write(self._run.folder.scores)
