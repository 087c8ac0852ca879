"""Google's Pub/Sub emulator, with the messages that GCS would publish."""

import os
import shutil
import uuid
from contextlib import contextmanager
from pathlib import Path

from google.cloud.pubsub_v1 import PublisherClient, SubscriberClient

from tests.servers import running
from tests.servers.running import HOST, ServerError


def build_notification(bucket, name, generation=1, event_type="OBJECT_FINALIZE"):
    return {
        "bucketId": bucket,
        "objectId": name,
        "objectGeneration": str(generation),
        "eventType": event_type,
        "payloadFormat": "NONE",
    }


class NotificationTopic:
    def __init__(self):
        name, self._publisher = f"t{uuid.uuid4().hex}", PublisherClient()
        self._topic = self._publisher.create_topic(name=f"projects/test/topics/{name}").name
        self.subscription = f"projects/test/subscriptions/{name}"
        with SubscriberClient() as subscriber:
            subscriber.create_subscription(name=self.subscription, topic=self._topic)

    def publish(self, *messages):
        for future in [
            self._publisher.publish(self._topic, b"", **attributes) for attributes in messages
        ]:
            future.result(60)

    def publish_notifications(self, *blobs):
        self.publish(
            *(build_notification(blob.bucket.name, blob.name, blob.generation) for blob in blobs)
        )


@contextmanager
def run_server(directory):
    sdk = Path(shutil.which("gcloud") or "/gcloud/bin/gcloud").resolve().parents[1]
    if not (jar := next(sdk.glob("platform/pubsub-emulator/lib/*-all.jar"), None)):
        raise ServerError("Install the emulator: `gcloud components install pubsub-emulator`.")
    port = running.find_free_port()
    command = ["java", "-Xmx256m", "-jar", jar, f"--host={HOST}", f"--port={port}"]
    with running.run_process(
        "The Pub/Sub emulator", command, port=port, log=directory / "pubsub.log"
    ):
        os.environ["PUBSUB_EMULATOR_HOST"] = f"{HOST}:{port}"
        yield NotificationTopic
