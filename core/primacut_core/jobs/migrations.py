"""Conversion of records in earlier format versions, applied whenever one is read.

A migration must not change the record's index memberships, which were derived from the old form.
"""

from typing import Any

V1_STAGE_NAMES = {"survey": "analyze", "plan": "track", "cut": "segment"}


def migrate_record(data: dict[str, Any]) -> dict[str, Any]:
    """Return `data` in the current format. Raises ValueError if it is malformed."""
    if data.get("format_version") != 1:
        return data
    try:
        return _migrate_v1(dict(data))
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"malformed version 1 record: {error!r}") from error


def _migrate_v1(record: dict[str, Any]) -> dict[str, Any]:
    work = record.pop("work")
    # Without a model hash, the next claim restarts a job that has no masks yet. That is required:
    # version 1's artifacts cannot be read.
    record["execution"] = {
        "pending_steps": [_rename_v1_step(name) for name in work["waiting"]],
        "leases": {
            _rename_v1_step(name): {"token": lease["token"], "expires_at": lease["until"]}
            for name, lease in work["leases"].items()
        },
        "frame_counts": {"analyze": work["frames_surveyed"], "segment": work["frames_cut"]},
        "scheduled_at": work["turn_at"],
    }
    record["cleanup_at"] = record.pop("tidy_at")
    if webhook := record["webhook"]:
        record["webhook"] = {"next_attempt_at": webhook["due"], "attempt_count": webhook["tries"]}
    return record | {"format_version": 2}


def _rename_v1_step(name: str) -> str:
    stage_name, separator, part = name.partition("-")
    return V1_STAGE_NAMES.get(stage_name, stage_name) + separator + part
