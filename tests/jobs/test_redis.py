"""Redis as operators run it: URL forms, ACLs, TLS, failover and maxmemory."""

import re
import selectors
import shlex
import socket
import socketserver
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

import pytest
from redis import Redis

from primacut_core.errors import PrimacutError, UnavailableError
from primacut_core.jobs import lifecycle, redis_keys
from primacut_core.jobs.broker import QUEUE_NAME
from primacut_core.jobs.metrics import read_metrics
from tests.support.cluster import LocalCluster, find_free_ports, wait_until
from tests.support.http_server import create_certificate
from tests.support.jobs import list_stored_files, read_label_bytes, submit_job

DEPLOYMENT_DOCS = Path(__file__).parents[2] / "docs/deployment.md"


def connect_as_admin(cluster):
    return Redis.from_url(cluster.environment["PRIMACUT_REDIS_URL"], decode_responses=True)


def get_port(redis):
    return redis.get_connection_kwargs()["port"]


@contextmanager
def serve_tcp_proxy(target_port):
    """Like a DNS name: changing `target_port` affects only new connections."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            upstream = socket.create_connection(("127.0.0.1", server.target_port))
            with upstream, selectors.DefaultSelector() as selector, suppress(OSError):
                selector.register(self.request, selectors.EVENT_READ, upstream)
                selector.register(upstream, selectors.EVENT_READ, self.request)
                while data := (key := selector.select()[0][0]).fileobj.recv(2**16):
                    key.data.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.target_port = True, target_port
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "url",
    [
        "redis://:p%40ss%2F@127.0.0.1:{port}/2",
        "redis://127.0.0.1:{port}?db=2&password=p%40ss%2F&protocol=2",
        "redis://127.0.0.1:{port}/2?username=default&password=p%40ss%2F&protocol=3",
        "unix://{directory}/socket?password=p%40ss%2F&db=2",
        "rediss://:p%40ss%2F@127.0.0.1:{tls_port}/2?ssl_ca_certs={directory}/certificate.pem",
    ],
)
def test_store_and_broker_read_url_alike(tmp_path_factory, url):
    directory, (tls_port,) = tmp_path_factory.mktemp("url"), find_free_ports(1)
    certificate, key = create_certificate(directory, "IP:127.0.0.1")
    with LocalCluster(directory) as cluster:
        cluster.start_redis(
            *("--unixsocket", f"{directory}/socket", "--tls-auth-clients", "no"),
            *("--tls-port", str(tls_port), "--tls-cert-file", certificate, "--tls-key-file", key),
        )
        admin = connect_as_admin(cluster)
        admin.config_set("requirepass", "p@ss/")
        url = url.format(port=get_port(admin), tls_port=tls_port, directory=directory)
        job = submit_job(cluster.services(redis_url=url))
        admin.select(2)
        assert admin.exists(redis_keys.format_job_key(job.id), QUEUE_NAME) == 2


@pytest.mark.parametrize("url", ["localhost:6379", "redis://:s3cret@host?db=two", "redis://host:x"])
def test_invalid_url_is_refused_without_quoting_it(cluster, url):
    with pytest.raises(PrimacutError, match="PRIMACUT_REDIS_URL must be") as error:
        cluster.services(redis_url=url)
    assert "s3cret" not in error.value.detail


def test_documented_acl_suffices_and_jobs_run_after_failover(cluster, clip, tmp_path_factory):
    replica_cluster = cluster.enter_context(LocalCluster(tmp_path_factory.mktemp("replica")))
    replica_cluster.start_redis()
    primary, replica = connect_as_admin(cluster), connect_as_admin(replica_cluster)
    acl_command = re.search(r"ACL SETUSER [^`]+", DEPLOYMENT_DOCS.read_text())[0]
    for server in primary, replica:
        server.execute_command(*shlex.split(acl_command))
        server.config_set("repl-diskless-sync-delay", 0)
    replica.replicaof("127.0.0.1", get_port(primary))

    with serve_tcp_proxy(get_port(primary)) as proxy:
        query = "db=2&username=primacut&password=PASSWORD&protocol=2"
        url = f"redis://127.0.0.1:{proxy.server_address[1]}?{query}"
        cluster.environment["PRIMACUT_REDIS_URL"] = url
        cluster.start_worker()
        services = cluster.services()
        labels = read_label_bytes(services, submit_job(services, clip, quality="fast"))

        wait_until(lambda: replica.info("replication")["master_link_status"] == "up")
        replica.replicaof("NO", "ONE")
        proxy.target_port = get_port(replica)
        primary.replicaof("127.0.0.1", get_port(replica))
        job = submit_job(services, clip, quality="fast")
        assert read_label_bytes(services, job) == labels
        lifecycle.delete_job(services, job.id)
        assert read_metrics(services.store).worker_count == 1
    assert primary.acl_log() + replica.acl_log() == []


def test_at_maxmemory_new_jobs_are_refused_but_jobs_can_be_deleted(cluster, clip):
    services = cluster.services(lease_seconds=1)
    job = submit_job(services, clip)
    connect_as_admin(cluster).config_set("maxmemory", 1)
    with pytest.raises(UnavailableError, match="maxmemory"):
        services.store.create("ann", None)
    lifecycle.delete_job(services, job.id)
    assert list_stored_files(cluster) == []
    wait_until(lambda: services.reaper.reconcile_job(job.id) or not services.store.get(job.id))
