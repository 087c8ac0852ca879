import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.fixtures import wait_until
from tests.servers import pubsub, running
from tests.servers.pubsub import build_notification


class PrefectEventsHandler(BaseHTTPRequestHandler):
    """Records each event, and accepts it only after `server.up` is set."""

    def do_POST(self):
        events = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = 204 if self.server.up.is_set() else 401
        self.server.seen += [
            (status, event["resource"]["gcs.object"], event["id"]) for event in events
        ]
        self.send_response_only(status)
        self.send_header("Content-Length", 0)
        self.end_headers()


def test_message_is_acknowledged_only_after_prefect_accepts_event(spawn, tmp_path, monkeypatch):
    server = ThreadingHTTPServer((running.HOST, 0), PrefectEventsHandler)
    server.up, server.seen = threading.Event(), []
    with pubsub.run_server(tmp_path) as create_topic, running.run_in_thread(server) as port:
        monkeypatch.setenv("PREFECT_API_URL", f"http://{running.HOST}:{port}/api")
        monkeypatch.setenv("PREFECT_CLIENT_CSRF_SUPPORT_ENABLED", "false")
        topic = create_topic()
        topic.publish({"not": "from GCS"}, build_notification("b", "first"))
        killed_bridge = spawn("bridge", topic.subscription)
        wait_until(lambda: len(server.seen) > 1)
        killed_bridge.kill()
        killed_bridge.wait()

        server.up.set()
        bridge = spawn("bridge", topic.subscription, "--heartbeat", tmp_path / "pulled")
        wait_until(lambda: server.seen[-1][0] == 204, timeout_seconds=90)
        topic.publish(build_notification("b", "second"))
        wait_until(lambda: server.seen[-1][1] == "second")
        bridge.terminate()
        assert bridge.wait(60) == 0
    assert [name for status, name, _ in server.seen if status == 204] == ["first", "second"]
    assert len({event_id for _, name, event_id in server.seen if name == "first"}) == 1
    assert (tmp_path / "pulled").exists()
