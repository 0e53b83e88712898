"""The Redis commands that save a record with all that derives from it, and their atomic execution.

A Lua script is used, and not MULTI, because at `maxmemory` Redis refuses every MULTI: no job could
then finish or be deleted. It refuses a script only if its first write may allocate.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from primacut_core.jobs import redis_keys
from primacut_core.jobs.indexes import get_index_scores
from primacut_core.jobs.metrics import compute_increments
from primacut_core.jobs.record import JobRecord, Lease

type Command = tuple[str | float, ...]

# As the first write of a script, this no-op admits the script at `maxmemory`.
ALLOW_OUT_OF_MEMORY: Command = ("DEL", "primacut:unused")

COMMIT_SCRIPT = """
local request = cjson.decode(ARGV[1])
for key, digest in pairs(request.expected_digests) do
    if redis.sha1hex(redis.call('GET', key) or '') ~= digest then return 'conflict' end
end
local member_count = 0
for _, key in ipairs(request.limited_sets) do
    member_count = member_count + redis.call('ZCARD', key)
    if member_count >= request.member_limit then return 'limit_reached' end
end
for _, command in ipairs(request.commands) do redis.call(unpack(command)) end
return 'committed'
"""
# A heartbeat key exists exactly as long as its lease is in the record.
HEARTBEAT_SCRIPT = """
if redis.call('DEL', KEYS[1]) == 0 then return 0 end
redis.call('SET', KEYS[1], ARGV[1])
redis.call('PUBLISH', ARGV[2], '')
return 1
"""


class TransactionRunner:
    def __init__(self, redis: Any) -> None:
        self._commit_script = redis.register_script(COMMIT_SCRIPT)
        self._heartbeat_script = redis.register_script(HEARTBEAT_SCRIPT)

    def commit(
        self,
        commands: Sequence[Command],
        expected_values: Mapping[str, str | None],
        *,
        limited_sets: Sequence[str] = (),
        member_limit: int = 0,
    ) -> Literal["committed", "conflict", "limit_reached"]:
        """Run `commands` atomically, if the preconditions hold.

        Args:
            commands: Redis commands with their arguments.
            expected_values: The value that each string key must have; None for a missing key.
            limited_sets: Sorted sets that together must have fewer than `member_limit` members.
            member_limit: See `limited_sets`.
        """
        request = {
            "expected_digests": {
                key: hashlib.sha1((value or "").encode(), usedforsecurity=False).hexdigest()
                for key, value in expected_values.items()
            },
            "limited_sets": limited_sets,
            "member_limit": member_limit,
            "commands": [[str(argument) for argument in command] for command in commands],
        }
        return self._commit_script(args=[json.dumps(request, ensure_ascii=False)])

    def write_heartbeat(self, job_id: str, lease: Lease) -> bool:
        """Return False, and write nothing, if the lease is no longer in the record."""
        key = redis_keys.format_heartbeat_key(job_id, lease.token)
        arguments = [lease.model_dump_json(), redis_keys.format_job_key(job_id)]
        return bool(self._heartbeat_script(keys=[key], args=arguments))


def build_save_commands(
    before: JobRecord | None, after: JobRecord | None, now: float
) -> list[Command]:
    """Return the commands that replace `before` with `after`; None stands for no record."""
    record = after or before
    assert record is not None
    key = redis_keys.format_job_key(record.id)
    commands: list[Command] = [("SET", key, after.model_dump_json()) if after else ("DEL", key)]

    old_scores, new_scores = get_index_scores(before), get_index_scores(after)
    commands += [("ZREM", index, record.id) for index in old_scores.keys() - new_scores.keys()]
    commands += [
        ("ZADD", index, score, record.id)
        for index, score in new_scores.items() - old_scores.items()
    ]

    old_leases, new_leases = map_heartbeat_keys(before), map_heartbeat_keys(after)
    added_keys = new_leases.keys() - old_leases.keys()
    commands += [("DEL", lease_key) for lease_key in old_leases.keys() - new_leases.keys()]
    commands += [("SET", each, new_leases[each].model_dump_json()) for each in added_keys]

    # An owner's score is the time of their latest claim.
    if added_keys:
        commands.append(("ZADD", redis_keys.OWNERS, now, record.owner))
    elif before is None:
        commands.append(("ZADD", redis_keys.OWNERS, "NX", 0, record.owner))

    for field, amount in compute_increments(before, after).items():
        commands.append(("HINCRBYFLOAT", redis_keys.TOTALS, field, amount))
    return [*commands, ("PUBLISH", key, "")]


def map_heartbeat_keys(record: JobRecord | None) -> dict[str, Lease]:
    if record is None:
        return {}
    leases = record.execution.leases.values()
    return {redis_keys.format_heartbeat_key(record.id, lease.token): lease for lease in leases}
