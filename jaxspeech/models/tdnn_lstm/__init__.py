"""TDNN-LSTM with LF-MMI or CTC, trained from scratch."""

from dataclasses import replace

from jaxspeech.models.criterion import Criterion
from jaxspeech.models.family import Family
from jaxspeech.models.tdnn_lstm.config import TdnnLstmConfig
from jaxspeech.models.tdnn_lstm.model import TdnnLstm

_PLAIN = TdnnLstmConfig(width=16, layers=2, criterion=Criterion("mmi", "trained"))
_SPARSE = replace(
    _PLAIN, bidirectional=True, criterion=Criterion("mmi", "trained", dense_units=1, successors=2)
)

FAMILY = Family(
    "tdnn_lstm",
    "TDNN-LSTM with LF-MMI or CTC, trained from scratch",
    TdnnLstmConfig,
    TdnnLstm,
    (_PLAIN, _SPARSE),
    adjustable=("dropout", "spec_augment", "criterion"),
    optional_parts=("bigram",),
)
