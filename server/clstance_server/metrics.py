"""Prometheus metrics. Label values come from the server's own settings, never from a request."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()

_SECONDS = [0.0005 * 2**power for power in range(18)]

REQUESTS = Counter("clstance_requests", "Finished calls, by status", ["method", "code"])
REQUEST_SECONDS = Histogram(
    "clstance_request_seconds", "Duration of calls", ["method"], buckets=_SECONDS
)
ITEMS = Counter("clstance_items", "Results, errors included", ["model"])
ITEM_ERRORS = Counter("clstance_item_errors", "Results that are errors", ["model", "code"])
TRUNCATIONS = Counter("clstance_truncations", "Results marked as truncated", ["model"])
CACHE_HITS = Counter("clstance_cache_hits", "Texts found in a model's cache", ["model"])
ABANDONED = Counter("clstance_abandoned_items", "Accepted items whose call ended before they did")
BATCH_TOKENS = Histogram(
    "clstance_batch_tokens",
    "Tokens in each batch",
    ["model"],
    buckets=[2**power for power in range(5, 19)],
)
QUEUE_BYTES = Gauge("clstance_queue_bytes", "Accepted, unanswered work", ["queue"])
QUEUE_TOKENS = Gauge("clstance_queue_tokens", "The same in estimated tokens", ["queue"])
STREAMS = Gauge("clstance_streams", "Open streams")
MODELS = Gauge("clstance_model_info", "The versions being served", ["model", "version"])
RELOADS = Counter("clstance_reloads", "Reloads, by outcome", ["model", "outcome"])

_STAGES = Histogram("clstance_stage_seconds", "Time in each stage", ["stage"], buckets=_SECONDS)
PREPARE_SECONDS = _STAGES.labels("prepare")
WAIT_SECONDS = _STAGES.labels("wait")
RUN_SECONDS = _STAGES.labels("run")
ENCODE_SECONDS = _STAGES.labels("encode")
