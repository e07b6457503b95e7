"""Checks and times Tenrec on this machine's GPU, and writes one report."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import graphdef
from arrays import error, read_npy, write_npy
from models import Case, cases
from report import TOLERANCE, Check, Report, Timing

KIT = Path(__file__).resolve().parent
TENREC = KIT / "tenrec"


class OutOfTime(Exception):
    """Its argument is what the program had printed."""


class Failure(Exception):
    """A program crashed, or gave an error."""


@dataclass(frozen=True)
class Runner:
    """Each step is a process of its own, so that a driver's crash or hang costs only that step."""

    scratch: Path
    size: str
    deadline: float

    def sharing(self, share: float) -> Runner:
        """One that may use so much of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + share * (self.deadline - now))

    def run(self, *command: object, device: str = "cpu") -> str:
        own = {"XDG_CONFIG_HOME": str(self.scratch), "TENREC_CACHE_DIR": str(self.scratch)}
        environment = {**os.environ, **own, "TENREC_DEVICE": device, "TENREC_PRECISION": "float32"}
        left, words = self.deadline - time.monotonic(), list(map(str, command))
        try:
            done = subprocess.run(
                words, env=environment, capture_output=True, timeout=left, check=False
            )
        except subprocess.TimeoutExpired as late:
            raise OutOfTime((late.stdout or b"").decode()) from None
        # The doctor exits with 1 after it has printed its findings.
        if done.returncode and not (done.returncode == 1 and "doctor" in words and done.stdout):
            cause = done.stderr.decode(errors="replace").strip()[-1000:]
            raise Failure(f"exit status {done.returncode}: {cause}")
        return done.stdout.decode()

    def tenrec(self, *arguments: object, device: str = "cpu") -> Any:
        return json.loads(self.run(TENREC, *arguments, "--json", device=device))

    def check(self, device: str, name: str) -> Check:
        try:
            if name != "doctor":
                printed = self.run(
                    sys.executable, KIT / "checks.py", name, self.size, device=device
                )
                return Check(device, name, **json.loads(printed.splitlines()[-1]))
            only = ["--only", "softmax"] if self.size == "small" else []
            found = self.tenrec("doctor", "--device", device, *only)["devices"][0]["checks"]
            if "error" in found:
                raise Failure(found["error"])
            faults = [f"{it['check']}: {it['fault']}" for it in found["failed"]]
            summary = f"{found['passed']} passed, {found['unsupported']} left to the CPU"
            return Check(device, name, summary, faults)
        except OutOfTime:
            return Check(device, name, None)
        except Failure as failure:
            return Check(device, name, "", [str(failure)])

    def pytorch(self) -> tuple[str, list[float]]:
        """Where PyTorch ran, and its times for as many of the cases as it got through."""
        if not importlib.util.find_spec("torch"):
            return "not installed", []
        try:
            printed = self.run(sys.executable, KIT / "pytorch.py", self.size, self.scratch)
        except OutOfTime as late:
            printed = late.args[0]
        except Failure as failure:
            return f"failed with {str(failure).splitlines()[-1]}", []
        lines = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
        return lines[0]["peer"] if lines else "out of time", [line["ms"] for line in lines]

    def output(self, model: list[object], device: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        self.run(TENREC, "run", *model, "--output-dir", folder, device=device)
        return next(folder.iterdir())

    def measure(self, case: Case, timings: list[Timing], expected: Path) -> None:
        """Where PyTorch has left no `expected` output, Tenrec's CPU gives it."""
        layers, graph, given = case.layers(), self.scratch / "model.pb", self.scratch / "input.npy"
        with graph.open("wb") as file:
            graphdef.write(layers, file)
        write_npy(
            given, "<i4" if layers[0].op == "ids" else "<f4", layers[0].shape, layers[0].data()
        )
        model: list[object] = [graph, "--input", given]
        runs = ["--runs", case.runs] if case.runs else []
        for timing in timings:
            try:
                expected = expected if expected.exists() else self.output(model, "cpu")
                timing.error = error(
                    read_npy(self.output(model, timing.device)), read_npy(expected)
                )
                if not timing.error <= TOLERANCE:
                    timing.faults.append(f"the output is off by {timing.error:.1e}")
                timing.bench = self.tenrec("bench", *model, *runs, device=timing.device)
            except OutOfTime:
                return
            except Failure as failure:
                timing.faults.append(str(failure))


def examine(runner: Runner, devices: list[str]) -> Report:
    machine = runner.tenrec("devices")
    gpus = machine["devices"][1:]
    facts = {
        "Tenrec": f"{runner.run(TENREC, '--version').strip()}, {runner.size} size",
        "Machine": f"{platform.platform()}, {machine['devices'][0]['threads']} threads",
        **{f"{it['name']} ({it['api']})": f"{it['class']}, {it['driver']}" for it in gpus},
    }
    hardware = [it for it in gpus if it["class"] != "software"]
    devices = devices or list(dict.fromkeys(it["api"] for it in hardware or gpus))
    if not devices:
        raise Failure("there is no GPU:\n" + runner.run(TENREC, "devices"))
    if not hardware:
        facts["Note"] = "There are only software devices, whose times say nothing of a GPU's."

    print(f"checking {', '.join(devices)}", flush=True)
    # The shortest first, in case the driver compiles slowly.
    jobs = [(device, name) for name in ("training", "ops", "doctor") for device in devices]
    checker = runner.sharing(0.4)
    # These are not timed, and mostly compile.
    with ThreadPoolExecutor(machine["devices"][0]["threads"]) as pool:
        checks = list(pool.map(lambda job: checker.check(*job), jobs))
    facts["PyTorch"], peer_times = runner.sharing(0.3).pytorch()
    timings = []
    for number, case in enumerate(cases(runner.size == "small")):
        peer = peer_times[number] if number < len(peer_times) else None
        timings += [Timing(case.name, device, peer) for device in devices]
        if time.monotonic() < runner.deadline:
            print(f"timing {case.name}", flush=True)
            runner.measure(case, timings[-len(devices) :], runner.scratch / f"{number}.npy")
    return Report(facts, checks, timings)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", action="append", default=[], help="an API or a GPU's name (default: each API)")
    add("--small", action="store_true", help="tiny models and few checks, for a trial")
    add("--minutes", type=float, default=7.5, help="when to stop (default: %(default)s)")
    add("--report", type=Path, default=Path("tenrec-gpu-report.md"), help="default: %(default)s")
    options = parser.parse_args()
    if not os.access(options.report.parent, os.W_OK) or options.report.is_dir():
        parser.error(f"cannot write {options.report}")
    size, deadline = "small" if options.small else "full", time.monotonic() + 60 * options.minutes
    with tempfile.TemporaryDirectory() as scratch:
        try:
            report = examine(Runner(Path(scratch), size, deadline), options.device)
        except (Failure, OSError) as failure:
            sys.exit(f"error: {failure}")
        except OutOfTime:
            sys.exit("error: time ran out before the GPUs were listed")
    options.report.write_text(report.text(), encoding="utf-8")
    print(*report.faults(), f"{report.total()}: see {options.report}", sep="\n")
    return int(bool(report.faults()))


if __name__ == "__main__":
    sys.exit(main())
