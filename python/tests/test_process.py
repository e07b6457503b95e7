"""Threads, deadlines, signals and forks."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tenrec
from tenrec import errors


def test_a_deadline_stops_a_run_and_the_model_goes_on(looping):
    for timeout in [0.02, 0, -1]:
        with pytest.raises(errors.DeadlineExceededError):
            looping.run({"x": True}, timeout=timeout)
    assert not looping.run({"x": False}, timeout=float("inf"))["y"]


def test_ctrl_c_stops_a_run(looping):
    # A shell starts its background jobs with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer is Python, so it fires only if the run has let go of the GIL.
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        looping.run({"x": True}, timeout=60)
    assert not looping(x=False)["y"]


def test_a_handler_that_does_not_raise_lets_the_run_go_on(looping, digits, seven):
    heard = []

    def handler(*_):
        heard.append(digits(seven)["probabilities"].argmax())
        if len(heard) == 2:
            raise EOFError
        signal.setitimer(signal.ITIMER_REAL, 0.05)

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(EOFError):
        looping.run({"x": True}, timeout=60)
    signal.signal(signal.SIGALRM, previous)
    assert heard == [7, 7]


def test_threads_share_a_model(digits, seven):
    def run(count):
        return digits(np.repeat(seven, count, 0))["probabilities"].argmax(1).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, [1, 2, 3] * 20)) == [[7], [7, 7], [7, 7, 7]] * 20


def in_a_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        status = 1
        try:
            check()
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_a_model_that_another_thread_was_running(digits, seven):
    batch, done = np.repeat(seven, 64, 0), threading.Event()

    def check():
        assert digits(batch)["probabilities"][-1].argmax() == 7

    def keep_busy():
        while not done.is_set():
            check()

    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        assert all(in_a_child(check) for _ in range(10))
    finally:
        done.set()
        thread.join()


def test_a_lost_gpu_is_reported_and_a_child_is_refused_it(monkeypatch, seven):
    monkeypatch.setenv("TENREC_SOFTWARE_GPUS", "1")
    monkeypatch.setenv("TENREC_BACKENDS", "vulkan")
    assert tenrec.devices()[0].endswith("CPU:0")
    if len(tenrec.devices()) == 1 and not os.environ.get("TENREC_REQUIRE_GPUS"):
        pytest.skip("there is no Vulkan driver")
    assert in_a_child(
        lambda: pytest.raises(
            errors.FailedPreconditionError, tenrec.load, "examples/digits/model", device="gpu"
        )
    )
    model, losses = tenrec.load("examples/digits/model", device="gpu"), []
    model.on_device_lost(losses.append)
    model(seven)
    model.lose_device()
    assert model(seven)["probabilities"].argmax() == 7
    assert [(loss.device[-5:], loss.outcome) for loss in losses] == [("GPU:0", "reopened")]
    assert in_a_child(lambda: pytest.raises(errors.FailedPreconditionError, model, seven))
