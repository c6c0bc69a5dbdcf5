"""The fastest CPU inference peer, with all its graph optimisations, on PyTorch's export of the same model."""

import sys

import numpy as np
import onnxruntime

from benchmarks.workload import MODEL, Side, Workload


def prepare(work: Workload) -> Side:
    session, audio = onnxruntime.InferenceSession(work.onnx_file), work.audio()
    version = f"onnxruntime {onnxruntime.__version__}"
    return Side(version, "cpu", lambda: 0, lambda: np.asarray(session.run(None, {"audio": audio})[0]))


def write_model(path: str) -> None:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.onnx.export(
        transformers.Wav2Vec2ForCTC.from_pretrained(MODEL).eval(),
        (torch.zeros(2, 16000),),
        path,
        input_names=["audio"],
        output_names=["logits"],
        dynamic_axes={"audio": {0: "batch", 1: "time"}, "logits": {0: "batch", 1: "frame"}},
        dynamo=False,
    )


if __name__ == "__main__":
    write_model(sys.argv[1])
