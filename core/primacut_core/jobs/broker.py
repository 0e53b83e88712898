"""Celery's configuration, and the wake-up notification that is its only message.

The message has no payload: it tells an idle worker to claim a step from the records. A lost, late
or duplicated message therefore causes at most a short delay.
"""

from typing import Any
from urllib.parse import quote

from celery import Celery
from kombu.exceptions import OperationalError
from redis import RedisError
from redis.connection import SSLConnection, parse_url

from primacut_core.errors import UnavailableError
from primacut_core.jobs.connection import TIMEOUTS, get_redis_url
from primacut_core.settings import Settings

QUEUE_NAME = "primacut"
TASK_NAME = "primacut.step"


def create_celery_app(settings: Settings) -> Celery:
    # kombu reads a query string differently from redis-py, so it gets a URL without one.
    parameters = parse_url(get_redis_url(settings))  # type: ignore[no-untyped-call]
    url = _build_broker_url(parameters)
    ssl_options = {name: value for name, value in parameters.items() if name.startswith("ssl_")}
    uses_ssl = parameters.get("connection_class") is SSLConnection
    app = Celery("primacut", set_as_current=False, fixups=[])
    app.conf.update(
        # Unlike broker_url, these are not overridden by another project's CELERY_BROKER_URL.
        broker_read_url=url,
        broker_write_url=url,
        broker_use_ssl={"ssl_cert_reqs": "required", **ssl_options} if uses_ssl else None,
        broker_transport_options={**TIMEOUTS, "max_retries": 0},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        task_default_queue=QUEUE_NAME,
        task_ignore_result=True,
        task_publish_retry=False,
        # Together, these keep a busy worker from holding a message that an idle one could take.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
    )
    return app


def send_wake_up(app: Celery) -> None:
    # Not a pooled connection, which would stay with the former primary after a failover.
    try:
        with app.connection_for_write() as connection:
            app.send_task(TASK_NAME, connection=connection)
    except (RedisError, OperationalError, OSError) as error:
        raise UnavailableError(
            "redis_unavailable", f"the broker is unavailable ({type(error).__name__})"
        ) from error


def _build_broker_url(parameters: dict[str, Any]) -> str:
    username, password = (quote(parameters.get(name, ""), "") for name in ("username", "password"))
    credentials = f"{username}:{password}@" if username or password else ""
    database = parameters.get("db", 0)
    if "path" in parameters:
        return f"redis+socket://{credentials}{quote(parameters['path'])}?virtual_host={database}"
    host = parameters.get("host", "localhost")
    host = f"[{host}]" if ":" in host else host
    return f"redis://{credentials}{host}:{parameters.get('port', 6379)}/{database}"
