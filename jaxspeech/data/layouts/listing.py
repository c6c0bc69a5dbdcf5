"""Collects the rows and problems that a layout's reader finds, before any audio is opened."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError
from jaxspeech.data.columns import USUAL_NAMES, ColumnNames, Columns
from jaxspeech.data.layouts.splits import Route, Use, by_split, choose_split, listed, splits_in, use_of
from jaxspeech.data.rows import channel_numbers
from jaxspeech.data.utterance import Utterance, is_in_memory, place_of
from jaxspeech.text.quoting import quote


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading a data set: its column names, and the folder where relative audio paths start.

    `text_only` means that the audio will not be used. `first_rules` reads the data as early jaxspeech
    releases did, rejecting rows that they did not support, such as perturbed Lhotse cuts. A training run
    started by such a release then resumes on the same rows.
    """

    columns: ColumnNames = USUAL_NAMES
    audio_root: Path | None = None
    text_only: bool = False
    first_rules: bool = False


class Listing:
    """Collects the utterances, problems and warnings of a data set while its layout is being read."""

    def __init__(self, labelled: bool, use: Use | None, allow_commands: bool, options: ReadOptions) -> None:
        self.labelled, self.use, self.allow_commands = labelled, use, allow_commands
        self.options = options
        self.keys: dict[str, None] = {}  # the names of the columns met, in order
        self.utterances: list[Utterance] = []
        self.perturbed: list[Utterance] = []  # Lhotse's augmented copies, which wait for their originals
        self.warnings: list[str] = []
        self._problems: list[tuple[Path, int, str]] = []
        self._by_id: dict[str, Utterance] = {}
        self._splits: defaultdict[Route, list[int]] = defaultdict(list)
        self._ignored_uses: set[Use] = set()
        self._warned: set[str] = set()

    def add(self, row: Utterance, split: Route = ()) -> None:
        if row.name is not None:
            # Different splits may use the same ids.
            key = "\0".join((*split, row.name)) if split else row.name
            if (first := self._by_id.setdefault(key, row)) is not row:
                same_file = first.manifest == row.manifest and first.line
                place = f"on line {first.line}" if same_file else f"in {first.where}"
                raise InputError(f"duplicate id {quote(row.name)} (first {place})")
        if split:
            self._splits[split].append(len(self.utterances))
        self.utterances.append(row)

    def add_all(self, rows: Sequence[Utterance]) -> None:
        """Adds rows that belong to no split. If any repeats an id, it raises and adds none."""
        by_id = {row.name: row for row in rows if row.name is not None}
        if len(by_id) < sum(row.name is not None for row in rows) or not self._by_id.keys().isdisjoint(by_id):
            raise InputError("a row repeats an id")
        self._by_id.update(by_id)
        self.utterances += rows

    def add_row(self, row: Utterance, cells: Mapping[str, Any], columns: Columns) -> None:
        """Adds the utterance `row` that was parsed from `cells`, noting its train/valid/test split, if any.

        Warns about cells that had to be ignored, such as a channel that is not a number.
        """
        if columns.ignored:
            self.warn_once(row, f'{quote(columns.ignored[0])} is ignored; a span is "offset" and "duration"')
        if columns.channel and channel_numbers(cells[columns.channel]) is None:
            self.warn_once(row, f"{quote(columns.channel)} is not a number from 0, so all channels are mixed")
        if row.part and row.part.start and row.part.end is None and (columns.duration or columns.end):
            self.warnings.append(f"{row.where}: the span has no end, so it runs to the end of its recording")
        if not columns.split:  # In Hugging Face folders, one metadata file may serve all splits.
            self.add(row, splits_in(row.source) if columns.audio == "file_name" else ())
        elif columns.own:
            self._ignore_split(row, columns.split, cells[columns.split])
            self.add(row)
        else:
            split = cells[columns.split]
            self.add(row, () if split in (None, "") else (str(split).lower(),))

    def warn_once(self, row: Utterance, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.warnings.append(f"{row.where}: {message}")

    def problem(self, path: Path, line: int, message: str) -> None:
        self._problems.append((path, line, message))

    @contextmanager
    def row(self, path: Path, line: int) -> Iterator[None]:
        """Records an `InputError` raised in the `with` block as the problem of that line."""
        try:
            yield
        except InputError as error:
            self.problem(path, line, str(error))

    def problems(self) -> list[str]:
        ordered = sorted(self._problems, key=lambda problem: (str(problem[0]), problem[1]))
        return [f"{place_of(path, line)}: {text}" for path, line, text in ordered]

    def lacks_audio(self, message: str) -> None:
        """Refuses a data set whose audio is nowhere to be found, unless only its text is wanted."""
        if not self.options.text_only:
            raise InputError(message)

    def finish(self, corpus: Path) -> list[Utterance]:
        """Returns the utterances of the requested split, once the whole data set has been read.

        Raises if any gets its audio from a shell command, as in a Kaldi `wav.scp` pipe, unless the user has
        allowed commands.
        """
        self._by_id.clear()
        if not self.utterances and not self._problems:
            raise InputError(
                f"{place_of(corpus)}{' is' if is_in_memory(corpus) else ': the manifest is'} empty"
            )
        rows = self._wanted(corpus) if self._splits else self.utterances
        if not self.allow_commands and (row := next((r for r in rows if r.part and r.part.command), None)):
            raise InputError(
                f"{row.audio}: the audio of {quote(row.source)} comes from a shell command; if you trust "
                "this file, pass --allow-commands, or data.allow_commands=true in training"
            )
        return rows

    def _wanted(self, corpus: Path) -> list[Utterance]:
        """Returns the rows of the split (train, valid or test) that was asked for, or else all rows."""
        splits = by_split(self._splits)
        known = any(map(use_of, splits))
        if rest := set(range(len(self.utterances))).difference(*splits.values()):
            splits["(no split)"] = sorted(rest)
        # With no `use`, asking the user to choose is no help: no path names one split of a file.
        if len(splits) > 1 and self.use and known:
            chosen = splits[choose_split(corpus, splits, self.use)]
            if rest:
                first = self.utterances[min(rest)].where
                self.warnings.append(f"{first}: {len(rest)} rows belong to no split, and are left out")
            return [self.utterances[place] for place in chosen]
        if len(splits) > 1:
            self.warnings.append(f"{corpus}: the rows of several splits are read together: {listed(splits)}")
        elif self.use == "train" and use_of(*splits) in ("valid", "test"):
            self.warnings.append(f"{corpus}: training on rows of the split {listed(splits)}")
        return self.utterances

    def _ignore_split(self, row: Utterance, key: str, split: object) -> None:
        """Notes a row's `split` value, and warns once the rows have named more than one split.

        A jaxspeech manifest is always read whole, so its training and test rows would be mixed.
        """
        if use := use_of(str(split)):
            self._ignored_uses.add(use)
        if len(self._ignored_uses) > 1:
            self.warn_once(row, f"{quote(key)} is ignored, so its splits are read together; give each a file")
