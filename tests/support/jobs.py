"""Inspect a running cluster, and send partial uploads."""

import io
import json
import socket
from zipfile import ZipFile

import httpx

from primacut_core.digest import compute_source_digest
from primacut_core.jobs import keys, lifecycle
from primacut_core.jobs.transitions import Submission
from primacut_core.schemas.manifest import decode_mask
from primacut_core.schemas.options import parse_options
from primacut_core.video.opening import open_path
from tests.support.cluster import wait_until

BOUNDARY = "boundary"
FORM_TYPE = f"multipart/form-data; boundary={BOUNDARY}"
FILE_HEAD = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="v"\r\n\r\n'


def post_job(url, video, name=None, headers=None, **fields):
    files = {"file": (name or video.name, video.read_bytes())}
    return httpx.post(f"{url}/jobs", data=fields, files=files, headers=headers, timeout=60)


def start_upload(url, sent=b"", length=10**8, **headers):
    """Return a socket on which an incomplete upload request was sent."""
    address = httpx.URL(url)
    lines = {"Host": "localhost", "Content-Type": FORM_TYPE, "Content-Length": length, **headers}
    head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in lines.items())
    connection = socket.create_connection((address.host, address.port), timeout=30)
    connection.sendall(f"POST /jobs HTTP/1.1\r\n{head}\r\n{FILE_HEAD}".encode() + sent)
    return connection


def read_status_code(connection):
    with connection:
        return int(connection.recv(1024).split()[1])


def submit_job(services, path=None, *, owner="local", **options):
    """Queue a job without an API process, and return its record."""
    record, _ = services.store.create(owner, None)
    source_fields = {}
    if path:
        services.storage.put(keys.format_source_key(record.id), path.read_bytes())
        video = open_path(path, services.settings).info
        source_fields = {"video": video, "source_digest": compute_source_digest(path)}
    submission = Submission(options=parse_options(options), request_digest="", **source_fields)
    return lifecycle.submit_job(services, record.id, submission)


def wait_until_finished(store, job):
    """Return the record once the job and its exports have ended."""

    def get_record_if_finished():
        record = store.get(job.id)
        return record if record.is_terminal and not record.execution.has_steps else None

    return wait_until(get_record_if_finished)


def read_output(services, job, format_name="masks"):
    """Wait for the job, and return the content of an output."""
    record = wait_until_finished(services.store, job)
    output = record.outputs[format_name]
    assert output.status == "succeeded", output.error
    return services.storage.read(keys.format_output_key(job.id, format_name, output.token))


def read_label_bytes(services, job):
    with ZipFile(io.BytesIO(read_output(services, job))) as archive:
        names = [name for name in archive.namelist() if name.endswith(".png")]
        return [decode_mask(archive.read(name)).tobytes() for name in names]


def list_completed_steps(worker, job):
    lines = worker.log.read_text().splitlines()
    events = [json.loads(line) for line in lines if '"step done"' in line]
    return [event["step"] for event in events if event["job"] == job.id]


def wait_until_segmenting(store, job, chunk_index=1):
    """Return the record once a worker has segmented part of a chunk."""

    def get_record_if_segmenting():
        record = store.get(job.id)
        lease = record.execution.leases.get(f"segment-{chunk_index}")
        return record if lease and lease.frame_count else None

    return wait_until(get_record_if_segmenting)


def list_stored_files(cluster):
    directory = cluster.directory / "storage"
    return sorted(
        str(file.relative_to(directory)) for file in directory.rglob("*") if file.is_file()
    )


def get_label_bytes(masks):
    return [mask.labels.tobytes() for mask in masks]
