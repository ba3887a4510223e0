"""The manual is true of the product. Usage: check.py COMMAND CMAKE COMPILER [FOLDER OF HEADERS...]

Its C++ compiles, its CMake configures, its `sh` blocks run, its TOML is taken, and its flags and links exist.
A TOML block that opens with a comment such as `# bank.toml` is saved under that name, for the `sh` blocks to use.
"""

import contextlib
import csv
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[2]
COMMAND, CMAKE, COMPILER, *INCLUDES = sys.argv[1:]
TUTORIAL = ROOT / "docs/tutorial.md"
DATABASES = ROOT / "docs/databases.md"
PAGES = {page: page.read_text() for page in [TUTORIAL, ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# What the fragments take for granted.
PRELUDE = """
#include <capsule/capsule.hpp>
using namespace capsule;
extern const Graph graph;
extern const Stack<SageConv> model;
extern const std::vector<NodeId> ids;
extern const std::vector<std::int64_t> from, to, y;
extern const std::vector<float> x;
extern std::stop_source source;
extern std::mutex mutex;
extern std::condition_variable_any freed;
extern bool has_free_buffer;
extern Emit<int>& emit;
void use(const Batch&);
void load(Emit<int>&);
int decode(int);
int augment(int);
"""


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def check_cpp():
    """Types and whole programs go in a namespace for their page, and statements in a function."""
    includes, code = [], []
    outer = re.compile(r"^(?:struct |int main).*?^\};?\n", re.MULTILINE | re.DOTALL)
    for page, text in PAGES.items():
        code.append(f"namespace page_{page.stem} {{")
        for number, block in enumerate(blocks(text, "cpp")):
            includes += re.findall(r"^#include.*\n", block, re.MULTILINE)
            rest = re.sub(r"^#include.*\n", "", block, flags=re.MULTILINE)
            code += [*outer.findall(rest), f"void block_{number}() {{\n{outer.sub('', rest)}}}"]
        code.append("}")
    folders = [folder for folder in INCLUDES if folder != "/usr/include"]
    if not any(Path(folder, "mpi.h").exists() for folder in folders):
        includes = [line for line in includes if "mpi.hpp" not in line]
        code.insert(0, "using Mpi = OneProcess;")
    Path("manual.cpp").write_text("".join(includes) + PRELUDE + "\n".join(code).replace("int main", "void program"))
    flags = ["-std=c++20", "-fsyntax-only", "-DCAPSULE_COMPILED", "-DOMPI_SKIP_MPICXX"]
    subprocess.run([COMPILER, *flags, *(f"-I{folder}" for folder in folders), "manual.cpp"], check=True)
    assert blocks(PAGES[ROOT / "README.md"], "cpp")[0] in (ROOT / "examples/shortest.cpp").read_text()
    assert blocks(PAGES[DATABASES], "cpp")[0] in (ROOT / "examples/named_relation.cpp").read_text()


def check_alerts():
    """Most of the first alerts are true, where by chance about a tenth would be."""

    def check(file, key, truth, count):
        with Path(file).open() as text:
            rows = list(csv.DictReader(text))
        ranked = rows if file == "alerts.csv" else sorted(rows, key=lambda row: -float(row["score"]))
        assert sum(truth[int(row[key])] for row in ranked[:count]) > count / 2, file

    def bank_of(seed):
        sys.argv[1:] = [str(seed)]
        return runpy.run_path("make_bank.py")

    bank = bank_of(0)
    check("alerts.csv", "id", bank["mules"], 15)
    check("week.csv", "id", bank["mules"], 10)
    check("scams.csv", "row", [payment[-1] for payment in bank["old_payments"]], 200)
    check("other.csv", "id", bank_of(1)["mules"], 50)


def check_top_ten():
    """Nearly all are of their user's genre, the newcomer's too, where by chance a twelfth would be."""
    with Path("top.csv").open() as text:
        pairs = [(row["source"][5:], int(row["target"][5:])) for row in csv.DictReader(text)]
    assert len(pairs) == 6010
    assert sum(film % 12 == int(user) % 12 for user, film in pairs if user != "ann") > 5900
    assert all(film % 12 == 0 for user, film in pairs if user == "ann")


def check_scripts():
    environment = os.environ | {"PATH": f"{Path(COMMAND).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shutil.copy(ROOT / "examples/make_bank.py", ".")
    for text in PAGES.values():
        schemas = [
            block for block in blocks(text, "toml") if tomllib.loads(block).keys() & {"nodes", "edges", "examples"}
        ]
        for schema in schemas:
            if name := re.match(r"# (\w+\.toml)\n", schema):
                Path(name[1]).write_text(schema)
        for script in blocks(text, "sh"):
            subprocess.run(["bash", "-euc", script], env=environment, check=True)
        for settings in (block for block in blocks(text, "toml") if block not in schemas):
            Path("settings.toml").write_text(settings)
            subprocess.run([COMMAND, "plan", "my.capsule", "--config", "settings.toml"], check=True)
        for project in blocks(text, "cmake"):
            Path("CMakeLists.txt").write_text(project)
            Path("main.cpp").touch()
            Path("capsule").symlink_to(ROOT)
            subprocess.run([CMAKE, "-G", "Ninja", "-B", "build", f"-DCMAKE_CXX_COMPILER={COMPILER}"], check=True)
        if text is PAGES[TUTORIAL]:
            lines = Path("predictions.csv").read_text().splitlines()[1:]
            right = sum(f",{['member', 'guest'][int(line[1 : line.index(',')]) % 2]}," in line for line in lines)
            assert right > 0.9 * 3000
            Path("my.capsule").rename("tutorial.capsule")  # The README makes it again.
        if text is PAGES[DATABASES]:
            check_alerts()
        if text is PAGES[ROOT / "docs/recommend.md"]:
            check_top_ten()


def check_flags():
    for page, text in PAGES.items():
        for name, words in re.findall(r"^(?:    (?:mpirun .*)?)?capsule ([a-z]+) (.*)", text, re.MULTILINE):
            known = subprocess.run([COMMAND, name, "--help"], capture_output=True, text=True, check=True).stdout
            for flag in re.findall(r"--[\w-]+", words):
                assert re.search(rf"^ +{flag}\s", known, re.MULTILINE), f"{page}: {name} has no {flag}"


def check_links():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page}: {path}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page}: {path}#{anchor}"
    assert all(f"(docs/{page.name})" in PAGES[ROOT / "README.md"] for page in ROOT.glob("docs/*.md"))


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    check_links()
    check_flags()
    check_scripts()
    check_cpp()
