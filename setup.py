"""Install three top-level folders under the `leveret` namespace, and compile the message path.

Only wheels are compiled. An editable install, Windows, or a machine without a C compiler runs the
same source interpreted.
"""

import hashlib
import os
import sys
import sysconfig
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from setuptools import Extension, find_packages, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, PlatformError

FOLDERS = ("broker", "protocol", "storage")
# Everything else is compiled, so a new package is on the message path until it is listed here.
INTERPRETED = (
    # The shell, which waits for sockets and people.
    *("broker/backup", "broker/cli", "broker/cluster", "broker/definitions", "broker/links"),
    *(
        "broker/identity",
        "broker/management",
        "broker/server",
        "broker/serving.py",
        "broker/shards",
        "broker/testing",
        "broker/websocket",
    ),
    # The build does not have its libraries.
    "broker/auth/slow_hashes.py",
    # These mostly wait for the disk on worker threads, where compiled code would keep the GIL.
    *("storage/disks", "storage/repair", "storage/shipping.py", "storage/sizes.py"),
    *("storage/backup.py", "storage/image.py", "storage/snapshot.py", "storage/formats/backup.py"),
    *("storage/formats/checkpoint.py", "storage/formats/log.py", "storage/formats/member.py"),
    *("storage/formats/packfile.py", "storage/formats/reach.py"),
)

NAMESPACE = Path("build/src/leveret")
C_FOLDER = Path("build/c")
# mypyc calls these wherever an exception passes. Told that they are rare, the compiler keeps those
# paths apart, and so out of the processor's caches.
COLD_FUNCTIONS = ("CPy_AddTraceback", "CPy_TypeErrorTraceback", "CPy_AttributeError")


def link_namespace() -> None:
    """Lay the folders out as they are imported: mypy and mypyc take module names from paths."""
    NAMESPACE.mkdir(parents=True, exist_ok=True)
    for folder in FOLDERS:
        link = NAMESPACE / folder
        if not link.is_symlink():
            link.symlink_to(Path("../../..", folder), target_is_directory=True)


def can_compile() -> bool:
    """Try a trivial extension, so that a failure to compile the real ones is never excused."""
    from distutils.ccompiler import new_compiler  # Provided by setuptools.
    from distutils.sysconfig import customize_compiler

    if sys.platform == "win32":
        return False
    with tempfile.TemporaryDirectory() as scratch:
        probe = Path(scratch, "probe.c")
        probe.write_text("#include <Python.h>\n")
        compiler = new_compiler()
        customize_compiler(compiler)
        try:
            compiler.compile([str(probe)], scratch, include_dirs=[sysconfig.get_path("include")])
        except (CCompilerError, PlatformError) as error:
            warnings.warn(f"Leveret will run interpreted: cannot compile C: {error}", stacklevel=1)
            return False
    return True


def message_path() -> list[Path]:
    """The modules to compile."""
    if gone := [name for name in INTERPRETED if not Path(name).exists()]:
        raise SystemExit(
            f"setup.py lists {', '.join(gone)} as interpreted, which has moved or gone"
        )
    return [
        module
        for folder in FOLDERS
        for module in sorted(Path(folder).rglob("*.py"))
        if module.stem not in ("__init__", "__main__")  # `python -m` cannot run a compiled one.
        and not any(map(module.is_relative_to, INTERPRETED))
    ]


def compiled_extensions() -> list[Extension]:
    from mypyc.build import mypycify

    link_namespace()
    os.environ["MYPYPATH"] = str(NAMESPACE.parent)
    sources = [str(NAMESPACE / module) for module in message_path()]
    # What is only imported, and not compiled, may use libraries that the build does not have.
    extensions = mypycify(
        ["--follow-imports=silent", *sources],
        group_name="leveret.compiled",
        target_dir=str(C_FOLDER),
        multi_file=True,
        debug_level="0",
        opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),  # 0 builds much sooner, for checks.
    )
    extensions[0].include_dirs.append(str(C_FOLDER / "leveret"))  # The group's headers are there.
    extensions[0].extra_compile_args = [*extensions[0].extra_compile_args, *tuning_flags()]
    return extensions


def tuning_flags() -> list[str]:
    header = C_FOLDER / "cold.h"
    marks = [f"__typeof__({name}) {name} __attribute__((cold));" for name in COLD_FUNCTIONS]
    header.write_text("\n".join(['#include "CPy.h"', *marks, ""]))
    return ["-include", str(header), "-fvisibility=hidden", "-fno-plt"]


class BuildWhatChanged(build_ext):
    """Compile on all cores, and only the C files that differ from those of the last build."""

    def build_extensions(self) -> None:
        compile_all = self.compiler.compile
        # Not an extension's `depends`, which lacks some of these until the second build.
        headers = [path.read_bytes() for path in sorted(C_FOLDER.rglob("*.h"))]

        def compile_one(source: str, **options: Any) -> str:
            [built] = self.compiler.object_filenames([source], output_dir=options["output_dir"])
            inputs = [Path(source).read_bytes(), *headers]
            flags = repr(options["extra_postargs"]).encode()
            digest = hashlib.sha256(b"".join([*inputs, flags])).hexdigest()
            stamp = Path(built).with_suffix(".inputs")
            if not stamp.exists() or stamp.read_text() != digest:
                stamp.unlink(missing_ok=True)
                compile_all([source], **options)
                stamp.write_text(digest)
            return built

        with ThreadPoolExecutor(os.cpu_count()) as cores:

            def compile_changed(sources: list[str], **options: Any) -> list[str]:
                return list(cores.map(lambda source: compile_one(source, **options), sources))

            self.compiler.compile = compile_changed
            self.parallel = True
            super().build_extensions()


class CheckedBuild(build):
    """Drop stale extensions, which would shadow their source, and see that none is missing."""

    def run(self) -> None:
        super().run()
        commands = map(self.get_finalized_command, self.get_sub_commands())
        outputs = {Path(output) for command in commands for output in command.get_outputs()}
        for path in Path(self.build_lib).rglob("*"):
            if path.is_file() and path not in outputs:
                path.unlink()
        suffix = sysconfig.get_config_var("EXT_SUFFIX")
        for module in message_path() if self.distribution.ext_modules else []:
            if not Path(self.build_lib, "leveret", module).with_suffix(suffix).exists():
                raise SystemExit(f"{module} is on the message path, and was left uncompiled")


setup(
    package_dir={f"leveret.{folder}": folder for folder in FOLDERS},
    packages=[
        f"leveret.{package}"
        for package in find_packages(include=[f"{folder}*" for folder in FOLDERS])
    ],
    package_data={"": ["py.typed"], "leveret.broker.management": ["ui/**/*"]},
    ext_modules=compiled_extensions() if "bdist_wheel" in sys.argv and can_compile() else [],
    cmdclass={"build": CheckedBuild, "build_ext": BuildWhatChanged},
)
