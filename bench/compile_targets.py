"""How long a user waits for the compiler, in CPU seconds."""

import os
import subprocess
from collections.abc import Iterator

from harness import HERE, Bench, Row


def compile_time(bench: Bench) -> Iterator[Row]:
    def seconds_for(source: str, *flags: str) -> float:
        began = os.times()
        command = ["g++", "-std=c++20", *flags, "-Iinclude", "-c", source, "-o", str(bench.work / "timed.o")]
        subprocess.run(command, cwd=HERE.parent, check=True)
        ended = os.times()
        return ended.children_user + ended.children_system - began.children_user - began.children_system

    shortest, compiled = "examples/shortest.cpp", "-DCAPSULE_COMPILED"
    for way, flags in [("for `capsule::compiled`", [compiled]), ("from the headers alone", [])]:
        seconds = seconds_for(shortest, "-O2", *flags)
        yield Row(f"the README's example at -O2, {way}", f"{seconds:.1f} s", "under 15 s", seconds < 15)
    seconds = seconds_for(shortest, "-O2", compiled, "-include", "capsule/capsule.hpp")
    yield Row("the first, with all of `capsule.hpp` included", f"{seconds:.1f} s")
    units = [seconds_for(str(unit), "-O3", compiled) for unit in HERE.parent.glob("src/*.cpp")]
    yield Row(f"`capsule::compiled` itself, once: its {len(units)} units in turn", f"{sum(units):.0f} s")
    yield Row("the longest of them", f"{max(units):.0f} s")
