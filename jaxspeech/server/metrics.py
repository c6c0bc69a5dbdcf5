"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter(
            "jaxspeech_requests", "Requests that have ended.", ["route", "status"], registry=own
        )
        self.seconds = Histogram(
            "jaxspeech_request_seconds", "Time taken by a transcription.", buckets=_SECONDS, registry=own
        )
        self.audio = Counter("jaxspeech_audio_seconds", "Audio transcribed.", ["route"], registry=own)
        self.in_progress = Gauge(
            "jaxspeech_in_progress", "Open requests and streams.", ["kind"], registry=own
        )
        self.waiting = Gauge("jaxspeech_waiting_pieces", "Pieces of audio queued for a device.", registry=own)
        self.shapes = Gauge("jaxspeech_batch_shapes", "Shapes of batch compiled so far.", registry=own)
        self.batches = Histogram(
            "jaxspeech_batch_size", "Pieces decoded together.", buckets=(1, 2, 4, 8, 16, 32), registry=own
        )
