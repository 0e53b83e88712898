"""Redis clients that fail quickly during an outage, and reconnect after a failover."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from primacut_core.errors import PrimacutError, UnavailableError
from primacut_core.settings import Settings

TIMEOUTS: dict[str, Any] = {"socket_timeout": 3, "socket_connect_timeout": 2}


class _FailoverRedis(redis.Redis):
    def execute_command(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().execute_command(*arguments, **options)  # type: ignore[no-untyped-call]
        except redis.ReadOnlyError:
            # The pooled connections lead to the former primary, which did not run the command.
            self.connection_pool.disconnect(inuse_connections=False)
            return super().execute_command(*arguments, **options)  # type: ignore[no-untyped-call]


def get_redis_url(settings: Settings) -> str:
    url = (settings.redis_url or "").strip()
    try:
        parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        raise PrimacutError(
            "invalid_setting",
            "PRIMACUT_REDIS_URL must be a valid redis://, rediss:// or unix:// URL",
        ) from None
    return url


def connect(settings: Settings) -> Any:
    # No automatic retry: a transaction whose reply was lost may have been executed.
    return _FailoverRedis.from_url(
        get_redis_url(settings),
        decode_responses=True,
        retry=Retry(NoBackoff(), 0),
        max_connections=1000,
        **TIMEOUTS,
    )


def connect_async(settings: Settings) -> Any:
    """Return a client for pub/sub."""
    return redis.asyncio.Redis.from_url(get_redis_url(settings), decode_responses=True, **TIMEOUTS)


@contextmanager
def translate_redis_errors() -> Iterator[None]:
    try:
        yield
    except redis.OutOfMemoryError as error:
        raise UnavailableError(
            "redis_unavailable", "Redis has reached its maxmemory; delete jobs or raise the limit"
        ) from error
    except redis.RedisError as error:
        raise UnavailableError(
            "redis_unavailable", f"Redis is unavailable ({type(error).__name__})"
        ) from error
