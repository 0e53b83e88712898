import errno
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from primacut import Client
from tests.support.cluster import PRIMACUT, LocalCluster, find_free_ports, wait_until
from tests.support.programs import run_primacut


@pytest.fixture
def serve_cluster(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("s"), storage_url="") as cluster:
        (cluster.port,) = find_free_ports(1)
        cluster.url = f"http://127.0.0.1:{cluster.port}"
        yield cluster


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until_announced(serve):
    offset = serve.log.stat().st_size

    def is_announced():
        assert serve.popen.poll() is None, serve.log.read_text()
        return b"Primacut is at" in serve.log.read_bytes()[offset:]

    wait_until(is_announced)


def stop_serve(serve, number):
    children = psutil.Process(serve.popen.pid).children(recursive=True)
    assert len(children) >= 3
    serve.signal(number)
    status = serve.popen.wait(60)
    wait_until(lambda: all(map(has_exited, children)), 30)
    return status


def test_jobs_survive_a_restart_and_restore_recovers_them(serve_cluster, tmp_path, clip):
    data = tmp_path / "my dàta"
    arguments = ["serve", "--port", str(serve_cluster.port), "--data", str(data)]
    serve, client = serve_cluster.run("serve", [*PRIMACUT, *arguments]), Client(serve_cluster.url)
    wait_until_announced(serve)
    assert "another `primacut serve`" in run_primacut(*arguments).stderr
    finished = client.wait(client.submit(clip, quality="fast"))
    unfinished = client.submit(clip)
    assert stop_serve(serve, signal.SIGINT) == 0

    serve.start()
    wait_until_announced(serve)
    assert client.get(finished) == finished
    assert len(list(client.masks(unfinished))) == 6
    wait_until(lambda: len(list(data.glob("storage/jobs/*/job.json"))) == 2)
    stop_serve(serve, signal.SIGKILL)

    shutil.rmtree(data / "redis")
    assert "restored 2 jobs" in run_primacut("restore", "--data", data).stdout
    serve.start()
    wait_until_announced(serve)
    assert "Redis already had 2" in run_primacut("restore", "--data", data).stdout
    assert len(list(client.masks(finished))) == 6
    assert stop_serve(serve, signal.SIGTERM) == 0


def test_restore_refuses_a_directory_without_storage(tmp_path):
    completed = run_primacut("restore", "--data", tmp_path / "typo")
    assert (completed.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "typo is not a data directory" in completed.stderr


def fill_disk(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError) as raised:  # noqa: PT011, PT012
        while True:
            file.write(bytes(2**16))
    assert raised.value.errno == errno.ENOSPC


def test_jobs_can_be_deleted_on_a_full_disk_also_after_a_restart(serve_cluster, tmp_path, clip):
    script = 'mount -t tmpfs -o size=128m tmpfs "$0" && echo mounted && exec sleep infinity'
    holder = serve_cluster.run("mount", ["unshare", "-rm", "sh", "-c", script, str(tmp_path)])
    wait_until(lambda: "mounted" in holder.log.read_text(), 10)
    disk = Path(f"/proc/{holder.popen.pid}/root{tmp_path}")
    enter = ["nsenter", "--preserve-credentials", "--user", "--mount", "-t", str(holder.popen.pid)]
    command = [*enter, "env", f"TMPDIR={tmp_path}", *PRIMACUT, "serve", "--data", str(tmp_path)]
    serve = serve_cluster.run("serve", [*command, "--port", str(serve_cluster.port)])
    wait_until_announced(serve)
    client = Client(serve_cluster.url, retry_seconds=0)
    jobs = [client.wait(client.submit(clip, quality="fast", end=0.04)) for _ in range(2)]

    fill_disk(disk / "filler")
    client.delete(jobs[0])
    assert "Redis server" not in serve.log.read_text()
    assert stop_serve(serve, signal.SIGTERM) == 0

    fill_disk(disk / "filler")
    serve.start()
    wait_until(lambda: "delete jobs or other files" in serve.log.read_text())
    assert [job.id for job in client.jobs()] == [jobs[1].id]
    client.delete(jobs[1])
    assert list(disk.glob("storage/jobs/*/source")) == []

    (disk / "filler").unlink()
    assert len(list(client.masks(client.submit(clip, quality="fast", end=0.04)))) == 1
    assert stop_serve(serve, signal.SIGTERM) == 0
