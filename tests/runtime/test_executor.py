import logging
import threading
import time

import pytest

from standpipe.runtime.executor import Executor, capture_failure
from standpipe.runtime.results import Outcome


def parse_cell(cell):
    try:
        return int(cell)
    except ValueError as error:
        error.add_note(cell)
        raise KeyError(cell) from error


def test_capture_failure_logs_error_types_and_frames_but_no_values(caplog, monkeypatch):
    monkeypatch.setattr(
        logging.getLogger("standpipe.runtime.executor"), "handlers", [caplog.handler]
    )
    cell = "ada@example.com"
    with capture_failure(outcome := Outcome(name="unit")):
        parse_cell(cell)
    assert outcome.problem == "An unexpected KeyError stopped it. See the log."
    assert all(text in caplog.text for text in ("ValueError", "KeyError", "in parse"))
    assert cell not in caplog.text


def test_run_parallel_waits_for_job_when_thread_start_is_interrupted(monkeypatch):
    executor, started, completions = Executor(), threading.Event(), []
    original_start = threading.Thread.start

    def start_and_interrupt(thread):
        original_start(thread)
        if thread.name.startswith("standpipe-unit"):
            started.wait()
            raise KeyboardInterrupt

    def run_job():
        started.set()
        executor.stop.wait()
        time.sleep(0.2)
        completions.append(True)

    monkeypatch.setattr(threading.Thread, "start", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        executor.run_parallel([run_job], 1)
    assert completions
