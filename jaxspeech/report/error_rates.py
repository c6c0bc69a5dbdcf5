"""What `jaxspeech.evaluate` returns: the error rates of a data set, and the errors of each row."""

from functools import cached_property
from typing import Any

from jaxspeech.inference.evaluation import Evaluation, describe_score
from jaxspeech.report.error_file import row_record
from jaxspeech.report.scores import summary_lines
from jaxspeech.report.utterances import aligned_in_line
from jaxspeech.text.markup import joined, table, tag

_MOST_SHOWN = 10


class ErrorRates:
    """The word and character error rates of a data set, `wer` and `cer`, in percent.

    `figures` is what `jaxspeech evaluate --json` prints, and `problems` says why any row was not scored.
    """

    def __init__(self, evaluation: Evaluation, figures: dict[str, Any]) -> None:
        self._evaluation, self.figures = evaluation, figures
        self.wer, self.cer, self.problems = evaluation.score.wer, evaluation.score.cer, evaluation.problems

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Each scored row's texts, word alignment and counts of errors, in the data's order."""
        return [row_record(*row) for row in self._evaluation.rows()]

    def __str__(self) -> str:
        return "\n".join(summary_lines(self._evaluation, self.figures))

    def __repr__(self) -> str:
        return f"<ErrorRates: {describe_score(self._evaluation.score, len(self.problems))}>"

    def _repr_html_(self) -> str:
        wrong = sorted(filter(_errors, self.rows), key=_errors, reverse=True)
        cells = [
            (row["where"], _errors(row), aligned_in_line(row["reference"], row["hypothesis"]))
            for row in wrong[:_MOST_SHOWN]
        ]
        heading = f"The worst {len(cells)} of {len(wrong)} rows with errors"
        worst = [table(("Row", "Errors", heading), cells)] if wrong else []
        return str(joined([tag("pre", self), *worst]))


def _errors(row: dict[str, Any]) -> int:
    return int(row["substitutions"] + row["deletions"] + row["insertions"])
