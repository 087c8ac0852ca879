"""Runs moto behind the guards for S3 and Glue: `python -m tests.servers.aws_emulator PORT`."""

import io
import json
import os
import sys
import threading

from moto.moto_server import werkzeug_app
from werkzeug import Request, Response, run_simple

from tests.servers import aws_glue, aws_s3
from tests.servers.aws_guard import CONTROL_PATH
from tests.servers.running import HOST


class GuardedMotoApp:
    """A WSGI application. `AwsGuard` calls its methods from the test process."""

    def __init__(self, moto):
        self.moto = moto
        self.lock = threading.Lock()
        self.reset()

    def reset(self):
        (
            self.recorded_calls,
            self.remaining_calls,
            self.failing_partition_values,
            self.lost_reply_operations,
        ) = [], {}, set(), set()

    def calls(self):
        return self.recorded_calls

    def fail_partitions(self, values):
        self.failing_partition_values = set(values)

    def lose_reply(self, operation):
        self.lost_reply_operations.add(operation)

    def refuse(self, operation, after):
        if operation not in (
            *aws_s3.SERVICE_MODEL.operation_names,
            *aws_glue.SERVICE_MODEL.operation_names,
        ):
            raise ValueError(f"Neither S3 nor Glue has an operation named {operation}")
        self.remaining_calls[operation] = after

    def __call__(self, environ, start_response):
        request = Request(environ)
        environ["wsgi.input"] = io.BytesIO(request.get_data())
        return self.route_request(request)(environ, start_response)

    def route_request(self, request):
        if request.path.startswith(CONTROL_PATH):
            return self.handle_control_request(
                request.path.removeprefix(CONTROL_PATH), request.json
            )
        service, _, operation = request.headers.get("X-Amz-Target", "").partition(".")
        if service == "AWSGlue":
            if not self.record_and_authorize(
                operation, aws_glue.get_table_name(json.loads(request.data))
            ):
                return aws_glue.build_error_response(
                    403, "AccessDeniedException", f"{operation} is denied."
                )
            response = aws_glue.handle_request(
                self.moto, request, operation, self.failing_partition_values
            )
            if operation in self.lost_reply_operations:
                self.lost_reply_operations.remove(operation)
                return aws_glue.build_error_response(
                    500, "InternalServiceException", "The reply is lost."
                )
            return response
        if operation := aws_s3.identify_operation(request):
            if not self.record_and_authorize(
                operation, aws_s3.parse_bucket_and_key(request)[1] or None
            ):
                return aws_s3.build_error_response(403, "AccessDenied", "Access Denied")
            return aws_s3.handle_request(self.moto, request, operation)
        return self.moto

    def handle_control_request(self, action, arguments):
        try:
            with self.lock:
                return Response(json.dumps(getattr(self, action)(**arguments)))
        except ValueError as error:
            return Response(str(error), 400)

    def record_and_authorize(self, operation, subject):
        with self.lock:
            self.recorded_calls.append((operation, subject))
            if operation in self.remaining_calls:
                self.remaining_calls[operation] -= 1
            return self.remaining_calls.get(operation, 0) >= 0


if __name__ == "__main__":
    os.environ["MOTO_PORT"] = sys.argv[1]
    aws_s3.install_crc32c_module()
    app = GuardedMotoApp(werkzeug_app.DomainDispatcherApplication(werkzeug_app.create_backend_app))
    handler = werkzeug_app.MotoRequestHandler
    run_simple(HOST, int(sys.argv[1]), app, threaded=True, request_handler=handler)
