"""No kernel spills a register, and the hot ones can keep half of a multiprocessor's warps resident.

usage: check_resources.py PTXAS OBJECT

It reads what ptxas has noted in the object's cubins, so nothing large is compiled again. NVIDIA does not document
those notes. So the reader is first tried on two small kernels, against what `ptxas -v` says of them.
"""

import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Each pattern must match a kernel, so a kernel that is renamed cannot slip out of the check.
HOT = {
    "aggregate": r"kernels::(Aggregate|SumChunks)",
    "gather": r"kernels::Gather",
    "activation": r"::(Activate|ReluBackward)",
    "sampler": r"sampling::",
    "optimiser": r"Adam|Sgd|Ag2m",
    "group sums": r"ChunkSums",
    "column sums": r"sum_columns_kernel",
}

# What a multiprocessor has, by the CUDA Programming Guide and cuda_occupancy.h.
SHARED_BYTES = {80: 164 << 10, 90: 228 << 10}
WARPS, BLOCKS, REGISTERS, SCHEDULERS = 64, 32, 1 << 16, 4
SYSTEM_SHARED_BYTES = 1 << 10  # Of each block.

# A 64-bit ELF header whose machine is EM_CUDA, and the attributes in its .nv.info sections.
CUBIN = re.compile(rb"\x7fELF\x02.{13}\xbe\x00", re.DOTALL)
MAX_THREADS, REQUIRED_THREADS, FRAME_SIZE, REGISTER_COUNT, ANNOTATIONS = 0x05, 0x10, 0x11, 0x2F, 0x55
SPILL_OR_REFILL = 1


@dataclass(frozen=True)
class Kernel:
    name: str
    architecture: int
    registers: int  # Of each thread.
    stack_bytes: int
    spills: int  # Instructions that spill a register or load one back.
    shared_bytes: int
    threads: int  # Of a block, by its launch bounds.

    @property
    def occupancy(self) -> float:
        warps = round_up(self.threads, 32) // 32
        by_registers = REGISTERS // SCHEDULERS // round_up(32 * self.registers, 256) * SCHEDULERS // warps
        by_shared = SHARED_BYTES[self.architecture] // round_up(self.shared_bytes + SYSTEM_SHARED_BYTES, 128)
        return min(BLOCKS, WARPS // warps, by_registers, by_shared) * warps / WARPS


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def text_at(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode()


def sections_of(elf: bytes) -> dict[str, tuple[bytes, int]]:
    """The bytes and the size of each. Shared memory has a size and no bytes."""
    (first,) = struct.unpack_from("<Q", elf, 40)
    count, of_names = struct.unpack_from("<HH", elf, 60)
    headers = [struct.unpack_from("<I20xQQ", elf, first + 64 * index) for index in range(count)]
    names = elf[headers[of_names][1] :]
    return {text_at(names, name): (elf[offset : offset + size], size) for name, offset, size in headers}


def attributes_of(info: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Those that are lists of words."""
    place = 0
    while place < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, place)
        place += 4
        if form == 4:
            yield attribute, struct.unpack_from(f"<{size // 4}I", info, place)
            place += size


def kernels_of(cubin: bytes) -> Iterator[Kernel]:
    architecture = cubin[49]  # In e_flags.
    sections = sections_of(cubin)
    symbols = list(struct.iter_unpack("<IxB18x", sections[".symtab"][0]))
    common = {(attribute, words[0]): words[-1] for attribute, words in attributes_of(sections[".nv.info"][0])}
    for index, (offset, flags) in enumerate(symbols):
        if not flags & 0x10:  # STO_CUDA_ENTRY
            continue
        name = text_at(sections[".strtab"][0], offset)
        own = dict(attributes_of(sections[f".nv.info.{name}"][0]))
        shared = sections.get(f".nv.shared.{name}", (b"", 0))[1]
        yield Kernel(
            name,
            architecture,
            registers=common[REGISTER_COUNT, index],
            stack_bytes=common[FRAME_SIZE, index],
            spills=own.get(ANNOTATIONS, ())[::2].count(SPILL_OR_REFILL),
            shared_bytes=max(0, shared - SYSTEM_SHARED_BYTES) if architecture >= 90 else shared,
            threads=own.get(MAX_THREADS, own.get(REQUIRED_THREADS, (1024,)))[0],
        )


def kernels_in(file: Path) -> list[Kernel]:
    data = file.read_bytes()
    return [kernel for found in CUBIN.finditer(data) for kernel in kernels_of(data[found.start() :])]


def specimen(most_registers: int) -> str:
    """It holds 64 values at once, beside an array on its stack and one in shared memory."""
    loads = "".join(f"ld.volatile.global.u32 %r{i}, [%base+{4 * i}];" for i in range(64))
    stores = "".join(f"st.volatile.global.u32 [%base+{4 * i}], %r{63 - i};" for i in range(64))
    return f""".version 7.8
        .target sm_75
        .address_size 64
        .entry specimen(.param .u64 data) .maxnreg {most_registers} {{
          .reg .u32 %r<64>; .reg .u64 %base, %at;
          .local .align 4 .b8 stack[40]; .shared .align 4 .b8 tile[400];
          ld.param.u64 %base, [data];
          {loads}
          st.volatile.shared.u32 [tile], %r0;
          cvta.local.u64 %at, stack; st.volatile.global.u64 [%base+256], %at;
          {stores}
        }}"""


def check_reader(ptxas: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "specimen.ptx"), Path(folder, "specimen.cubin")
        for architecture in SHARED_BYTES:
            for most_registers in (32, 128):
                source.write_text(specimen(most_registers))
                command = [ptxas, "-v", f"-arch=sm_{architecture}", str(source), "-o", str(cubin)]
                said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
                told = {what: int(count) for count, what in re.findall(r"(\d+) (?:bytes )?([a-z][a-z ]+)", said)}
                [read] = kernels_in(cubin)
                assert read.architecture == architecture, read
                assert read.registers == told["registers"], (read, said)
                assert (read.stack_bytes, read.shared_bytes) == (told["stack frame"], told["smem"]), (read, said)
                assert (read.spills > 0) == (told["spill stores"] > 0) == (most_registers == 32), (read, said)


def readable(kernels: list[Kernel]) -> dict[str, str]:
    mangled = [kernel.name for kernel in kernels]
    names = subprocess.run(["c++filt", "-p", *mangled], capture_output=True, text=True, check=True).stdout
    return dict(zip(mangled, names.replace("capsule::detail::", "::").splitlines(), strict=True))


def faults_of(kernels: list[Kernel], architecture: int) -> Iterator[str]:
    """Prints a line for each group, with the worst figures among its kernels."""
    if not kernels:
        yield f"there is no machine code for sm_{architecture}"
        return
    names = readable(kernels)
    groups = {group: [k for k in kernels if re.search(pattern, names[k.name])] for group, pattern in HOT.items()}
    for group, members in (groups | {"all": kernels}).items():
        if not members:
            yield f"no kernel matches {HOT[group]}"
            continue
        print(
            f"sm_{architecture}  {group:12}{len(members):8}{max(k.registers for k in members):11}"
            f"{max(k.shared_bytes for k in members):8}{max(k.stack_bytes for k in members):7}"
            f"{max(k.spills for k in members):8}{min(k.occupancy for k in members):11.0%}"
        )
    for kernel in kernels:
        name = f"sm_{architecture}: {names[kernel.name][:200]}"
        if kernel.spills:
            yield f"{name} spills, in {kernel.spills} instructions"
        if kernel.occupancy < 0.5 and any(kernel in members for members in groups.values()):
            yield f"{name} is at {kernel.occupancy:.0%} occupancy, with {kernel.registers} registers"


def main() -> None:
    ptxas, file = sys.argv[1:]
    check_reader(ptxas)
    kernels = kernels_in(Path(file))
    print(f"{'kernels':>27}  registers  shared  stack  spills  occupancy")
    faults = [
        fault
        for architecture in SHARED_BYTES
        for fault in faults_of([kernel for kernel in kernels if kernel.architecture == architecture], architecture)
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
