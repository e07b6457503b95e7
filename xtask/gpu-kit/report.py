"""What was found, and its text in Markdown."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

#: The largest difference from the reference, as a share of its largest number.
TOLERANCE = 1e-3


@dataclass
class Check:
    device: str
    name: str
    #: `None` if time ran out.
    summary: str | None
    faults: list[str] = field(default_factory=list)


@dataclass
class Timing:
    case: str
    device: str
    pytorch_ms: float | None
    #: That of `tenrec bench`, or `None` if it failed or time ran out.
    bench: dict[str, Any] | None = None
    error: float = math.nan
    faults: list[str] = field(default_factory=list)


def table(head: str, rows: Iterable[Sequence[object]]) -> str:
    names = head.split(", ")
    lines = [names, ["---"] * len(names), *rows]
    cells = ([str(cell).replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def verdict(faults: list[str], is_done: bool) -> str:
    return "FAILED" if faults else "passed" if is_done else "out of time"


def timing_row(timing: Timing) -> list[object]:
    bench, peer = timing.bench, timing.pytorch_ms
    cells = [""] * 7
    if bench:
        ms, gpu = bench["latency_ms"]["p50"], bench.get("gpu", {})
        cells = [f"{ms:.3f}", f"{peer:.3f}" if peer else "", f"{peer / ms:.2f}" if peer else ""]
        cells += [f"{gpu.get(count, 0):.0f}" for count in ("launches", "submissions")]
        cells += [", ".join(bench.get("cpu_fallbacks", ())), f"{timing.error:.1e}"]
    return [timing.case, timing.device, *cells, verdict(timing.faults, bool(bench))]


def kernels(timing: Timing, rows: list[dict[str, Any]]) -> str:
    cells = ([f"{it['ms']:.3f}", f"{it['launches']:.0f}", it["kernel"], it["ops"]] for it in rows)
    return f"### {timing.case} on {timing.device}\n\n{table('ms, Launches, Kernel, Ops', cells)}"


@dataclass
class Report:
    facts: dict[str, str]
    checks: list[Check]
    timings: list[Timing]

    def faults(self) -> list[str]:
        parts = [(it.name, it.device, it.faults) for it in self.checks]
        parts += [(it.case, it.device, it.faults) for it in self.timings]
        return [f"{name} on {device}: {it}" for name, device, faults in parts for it in faults]

    def total(self) -> str:
        verdicts = [verdict(it.faults, it.summary is not None) for it in self.checks]
        verdicts += [verdict(it.faults, bool(it.bench)) for it in self.timings]
        kinds = ("passed", "FAILED", "out of time")
        return ", ".join(f"{verdicts.count(kind)} {kind.lower()}" for kind in kinds)

    def text(self) -> str:
        checks = (
            [it.device, it.name, it.summary or "", verdict(it.faults, it.summary is not None)]
            for it in self.checks
        )
        head = "Case, Device, Tenrec ms, PyTorch ms, Speed-up, Launches, Submissions, On the CPU"
        faults = "\n".join("    " + line for it in self.faults() for line in it.splitlines())
        sections = [
            f"# Tenrec's GPU kit\n\n{self.total()}\n",
            table("Subject, Found", self.facts.items()),
            f"## Checks\n\n{table('Device, Check, What ran, Result', checks)}",
            f"## Faults\n\n{faults or 'None.'}\n",
            "## Times\n\nEach is the median of whole runs, from the host to the host.\n",
            table(f"{head}, Error, Result", map(timing_row, self.timings)),
            "## Time by kernel\n\nEach kernel is waited for, which adds to its time.\n",
            *(kernels(it, it.bench["ops"]) for it in self.timings if it.bench),
        ]
        return "\n".join(sections)
