"""The same rows written in each layout. A row has an id, an absolute audio path, text, duration and speaker.

Each writer fills an empty folder and returns what a user would give as DATA.
"""

import csv
import gzip
import json
import shutil
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile

WITHOUT_IDS = {"common_voice"}
WITHOUT_SPEAKERS = {"funasr", "sidecar"}


def write_lines(path, lines):
    content = "".join(f"{line}\n" for line in lines).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def write_objects(path, objects):
    return write_lines(path, (json.dumps(each, ensure_ascii=False) for each in objects))


def _write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def _copy(row, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copyfile(row["audio"], folder / (row["id"] + Path(row["audio"]).suffix)))


def _renamed(rows, keys):
    return [{new: str(row[old]) if old == "audio" else row[old] for old, new in keys.items()} for row in rows]


def _by_speaker(rows):
    return [(speaker, list(group)) for speaker, group in groupby(sorted(rows, key=_speaker), _speaker)]


def _speaker(row):
    return row["speaker"]


def _joined(rows, folder):
    """One 16-bit recording for each speaker, and each row with its recording, start and end."""
    folder.mkdir(parents=True, exist_ok=True)
    spans = []
    for speaker, group in _by_speaker(rows):
        pieces, start = [], 0
        for row in group:
            samples, rate = soundfile.read(row["audio"], dtype="int16")
            pieces += [samples, np.full(rate // 10, 999, np.int16)]
            spans.append((row, folder / f"{speaker}.wav", start / rate, (start + len(samples)) / rate))
            start += len(samples) + rate // 10
        soundfile.write(folder / f"{speaker}.wav", np.concatenate(pieces), rate)
    return spans


def _jsonl(rows, folder):
    return write_objects(folder / "rows.jsonl", ({**row, "audio": str(row["audio"])} for row in rows))


def _json_array(rows, folder):
    objects = [{**row, "audio": str(row["audio"])} for row in rows]
    return write_lines(folder / "rows.json", [json.dumps(objects, indent=2)])


def _nemo(rows, folder):
    objects = (
        {"audio_filepath": str(path), "offset": start, "duration": end - start}
        | {key: row[key] for key in ("text", "id", "speaker")}
        for row, path, start, end in _joined(rows, folder / "audio")
    )
    return write_objects(folder / "manifest.json", objects)


def _funasr(rows, folder):
    objects = _renamed(rows, {"id": "key", "audio": "source", "text": "target"})
    for each, row in zip(objects, rows, strict=True):
        each |= {"source_len": int(100 * row["duration"]), "target_len": len(row["text"].split())}
    return write_objects(folder / "rows.jsonl", objects)


def _wenet(rows, folder):
    keys = {"id": "key", "audio": "wav", "text": "txt", "speaker": "speaker"}
    return write_objects(folder / "data.list", _renamed(rows, keys))


def _csv(rows, folder):
    cells = ([row["id"], row["audio"], row["text"], row["duration"], row["speaker"]] for row in rows)
    return _write_csv(
        folder / "rows.csv", [["ID", "wav_filename", "Transcript", "duration", "spk_id"], *cells]
    )


def _common_voice(rows, folder):
    lines = (f"{row['speaker']}\t{_copy(row, folder / 'clips').name}\t7f\t{row['text']}\t2\t" for row in rows)
    return write_lines(
        folder / "validated.tsv", ["client_id\tpath\tsentence_id\tsentence\tup_votes\tage", *lines]
    )


def _kaldi_labels(rows, folder):
    write_lines(folder / "text", (f"{row['id']} {row['text']}" for row in rows))
    write_lines(folder / "utt2spk", (f"{row['id']} {row['speaker']}" for row in rows))
    return folder


def _kaldi(rows, folder):
    write_lines(folder / "wav.scp", (f"{row['id']} {row['audio']}" for row in rows))
    return _kaldi_labels(rows, folder)


def _kaldi_segments(rows, folder):
    spans, data = _joined(rows, folder / "audio"), folder / "data/all"
    write_lines(data / "wav.scp", sorted({f"{path.stem} audio/{path.name}" for _, path, _, _ in spans}))
    write_lines(
        data / "segments", (f"{row['id']} {path.stem} {start} {end}" for row, path, start, end in spans)
    )
    return _kaldi_labels(rows, data)


def _recording(path):
    info = soundfile.info(path)
    return {
        "id": path.stem,
        "sources": [{"type": "file", "channels": [0], "source": str(path)}],
        "sampling_rate": info.samplerate,
        "num_samples": info.frames,
        "duration": info.duration,
        "channel_ids": [0],
    }


def _supervision(row, path, start, end):
    place = {"recording_id": path.stem, "start": start, "duration": end - start, "channel": 0}
    return place | {key: row[key] for key in ("id", "text", "speaker")}


def _lhotse(rows, folder):
    spans = _joined(rows, folder / "audio")
    write_objects(folder / "my_recordings_all.jsonl.gz", map(_recording, sorted({span[1] for span in spans})))
    write_objects(folder / "my_supervisions_all.jsonl.gz", (_supervision(*span) for span in spans))
    return folder


def _lhotse_cuts(rows, folder):
    cuts = (
        {"id": f"{row['id']}-0", "start": start, "duration": end - start, "channel": 0, "type": "MonoCut"}
        | {"supervisions": [_supervision(row, path, 0, end - start)], "recording": _recording(path)}
        for row, path, start, end in _joined(rows, folder / "audio")
    )
    return write_objects(folder / "cuts.jsonl.gz", cuts)


def _librispeech(rows, folder):
    for speaker, group in _by_speaker(rows):
        chapter = folder / speaker / "1"
        lines = (f"{_copy(row, chapter).stem} {row['text']}" for row in group)
        write_lines(chapter / f"{speaker}-1.trans.txt", lines)
    return folder


def _aishell(rows, folder):
    lines = (f"{_copy(row, folder / 'wav/test' / row['speaker']).stem} {row['text']}" for row in rows)
    write_lines(folder / "transcript/aishell_transcript_v0.8.txt", lines)
    return folder / "wav/test"


def _sidecar(rows, folder):
    for row in rows:
        write_lines(_copy(row, folder / row["speaker"]).with_suffix(".txt"), [row["text"]])
    return folder


def _audio_folder(rows, folder):
    cells = (
        [f"data/{_copy(row, folder / 'data').name}", row["text"], row["id"], row["speaker"]] for row in rows
    )
    _write_csv(folder / "metadata.csv", [["file_name", "transcription", "id", "speaker_id"], *cells])
    return folder


def _parquet(rows, folder):
    objects = _renamed(rows, {"id": "id", "audio": "file", "text": "text", "speaker": "speaker_id"})
    for each in objects:
        path = Path(each["file"])
        each |= {"audio": {"bytes": path.read_bytes(), "path": path.name}, "file": f"/elsewhere/{path.name}"}
    folder.mkdir(parents=True, exist_ok=True)
    shards = list(filter(None, (objects[: len(objects) // 2], objects[len(objects) // 2 :])))
    for number, shard in enumerate(shards):
        name = f"all-{number:05}-of-{len(shards):05}.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(shard), folder / name)
    return folder


WRITERS: dict[str, Callable[[list[dict], Path], Path]] = {
    "jsonl": _jsonl,
    "json_array": _json_array,
    "nemo": _nemo,
    "funasr": _funasr,
    "wenet": _wenet,
    "csv": _csv,
    "common_voice": _common_voice,
    "kaldi": _kaldi,
    "kaldi_segments": _kaldi_segments,
    "lhotse": _lhotse,
    "lhotse_cuts": _lhotse_cuts,
    "librispeech": _librispeech,
    "aishell": _aishell,
    "sidecar": _sidecar,
    "audio_folder": _audio_folder,
    "parquet": _parquet,
}
