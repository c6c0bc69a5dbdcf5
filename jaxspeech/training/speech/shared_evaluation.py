"""Scores a test set of which each host transcribes a share."""

from collections.abc import Callable, Sequence

import jax

from jaxspeech.core.errors import InputError
from jaxspeech.data.corpus import fingerprint
from jaxspeech.data.utterance import Utterance
from jaxspeech.inference.evaluation import Evaluation, evaluate
from jaxspeech.inference.recognizer import Recognizer, writes_phones
from jaxspeech.training import hosts


def evaluate_on_all_hosts(
    recognizer: Recognizer, utterances: Sequence[Utterance], normalizer: Callable[[str], str]
) -> Evaluation:
    """Returns on every host what `evaluate` would on one."""
    if writes_phones(recognizer):
        raise InputError("with this model, a greedy or beam search writes phones, which cannot be scored")
    if jax.process_count() == 1:
        return evaluate(recognizer, utterances, normalizer)
    hosts.wait_for_all()
    hosts.require_same({"the utterances that they can read": fingerprint(utterances)})
    own = evaluate(recognizer, hosts.own_share(utterances), normalizer)
    number_of = {id(row): number for number, row in enumerate(utterances)}
    scored = [(number_of[id(row)], said, heard) for row, said, heard in own.rows()]
    hosts.wait_for_all()
    shares = hosts.exchange([scored, own.problems])
    rows = sorted(row for share, _ in shares for row in share)
    return Evaluation(
        [said for _, said, _ in rows],
        [heard for *_, heard in rows],
        [problem for _, problems in shares for problem in problems],
        [utterances[number] for number, *_ in rows],
    )
