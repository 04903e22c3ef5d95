"""A per-host concurrency limit that all workers share through Redis."""

import asyncio
import hashlib
import secrets
from collections import defaultdict

from app.jobs.cluster import broker
from crawler.web.throttle import HostPauses
from curation.enums import Reason
from curation.errors import Unusable

_POLL_INTERVAL_SECONDS = 0.01
_MAX_PAUSE_SECONDS = 7 * 24 * 3600
_SLOT_GRACE_SECONDS = 5

# KEYS: the sorted set of slot tokens, scored by expiry time; the pause. ARGV: limit, token, TTL in milliseconds.
# Returns 0 if a slot was acquired, -1 if none is free, or the pause's remaining milliseconds. Uses only Redis's clock.
_ACQUIRE_SCRIPT = """
local pause = redis.call('PTTL', KEYS[2])
if pause > 0 then return pause end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[1]) then return -1 end
redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
return 0
"""
# KEYS: as above. ARGV: token, pause in milliseconds.
_RELEASE_SCRIPT = """
if tonumber(ARGV[2]) > math.max(redis.call('PTTL', KEYS[2]), 0) then redis.call('SET', KEYS[2], 1, 'PX', ARGV[2]) end
redis.call('ZREM', KEYS[1], ARGV[1])
"""


class RedisThrottle:
    """A `Throttle`. A killed worker's slot expires shortly after `request_timeout`. Without Redis no request starts."""

    def __init__(self, broker_url: str, pauses: HostPauses, request_timeout: float) -> None:
        client = broker.get_redis_client(broker_url)
        self._broker_url = broker_url
        self._pauses = pauses
        self._slot_ttl_milliseconds = int(1000 * (request_timeout + _SLOT_GRACE_SECONDS))
        self._acquire_script = client.register_script(_ACQUIRE_SCRIPT)
        self._release_script = client.register_script(_RELEASE_SCRIPT)
        self._slot_tokens: dict[str, list[str]] = defaultdict(list)
        self._host_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def acquire(self, host: str, limit: int) -> None:
        token = secrets.token_hex(8)
        async with self._host_locks[host]:  # only one request per host polls Redis
            while delay := self._try_acquire(host, limit, token):
                if delay > max(self._pauses.max_wait, _POLL_INTERVAL_SECONDS):
                    raise Unusable(Reason.RATE_LIMITED, f"for {delay / 60:,.0f} more minutes")
                await asyncio.sleep(delay)
        self._slot_tokens[host].append(token)

    def release(self, host: str, rest: float = 0) -> None:
        if rest:
            self._pauses.extend_pause(host, rest)
        token = self._slot_tokens[host].pop(0)
        pause_milliseconds = int(1000 * min(rest, _MAX_PAUSE_SECONDS))
        with broker.convert_broker_errors(self._broker_url):
            self._release_script(_get_redis_keys(host), [token, pause_milliseconds])

    def _try_acquire(self, host: str, limit: int, token: str) -> float:
        """Return 0 if a slot was acquired, or else the seconds to wait before the next attempt."""
        pause_seconds = self._pauses.get_remaining_seconds(host)
        if pause_seconds > 0:
            return pause_seconds
        with broker.convert_broker_errors(self._broker_url):
            response = int(self._acquire_script(_get_redis_keys(host), [limit, token, self._slot_ttl_milliseconds]))
        return _POLL_INTERVAL_SECONDS if response < 0 else response / 1000


def _get_redis_keys(host: str) -> list[str]:
    host_digest = hashlib.sha256(host.encode()).hexdigest()[:32]  # a host name may contain a person's name
    return [f"facemill:requests:{host_digest}", f"facemill:pause:{host_digest}"]
