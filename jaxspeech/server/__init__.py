"""`jaxspeech serve`: one model shared among many callers, over HTTP and WebSockets."""
