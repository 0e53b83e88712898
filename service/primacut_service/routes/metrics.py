"""Prometheus metrics."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from primacut_core.jobs.metrics import Metrics, read_metrics
from primacut_service.dependencies import Context

router = APIRouter(tags=["operation"])


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def get_metrics(context: Context) -> Response:
    """The metrics of the whole deployment; every API process returns the same values."""
    collector = _MetricsCollector(read_metrics(context.store))
    return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)


class _MetricsCollector(Collector):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        metrics = self._metrics
        for name, description, value in (
            ("jobs_queued", "Jobs that are queued", metrics.queued_job_count),
            ("jobs_running", "Jobs that are running", metrics.running_job_count),
            ("steps_waiting", "Steps that an idle worker could claim", metrics.pending_step_count),
            ("workers", "Live workers", metrics.worker_count),
            ("cleanups_failing", "Jobs whose last cleanup failed", metrics.failing_cleanup_count),
        ):
            yield GaugeMetricFamily(f"primacut_{name}", description, value)
        yield CounterMetricFamily("primacut_frames", "Frames segmented", metrics.frame_count)
        ended = CounterMetricFamily("primacut_jobs_ended", "Jobs that ended", labels=["status"])
        for status, job_count in metrics.ended_job_counts.items():
            ended.add_metric([status], job_count)
        yield ended
        bounds, counts = zip(*metrics.latency_buckets, strict=True)
        yield HistogramMetricFamily(
            "primacut_job_seconds",
            "Time from the start of the upload to the end of the job",
            list(zip(map(floatToGoString, bounds), counts, strict=True)),
            metrics.latency_sum_seconds,
        )
