"""The installed tree, the examples built against it, and the packages."""

import os
import re
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cli_support import EXIT_CODES, Cli
from public_api import declared_in, exported_by, output_of

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PULSEPACK_BIN", ROOT / "build" / "bin")).resolve().parent
STRICT = ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-pedantic-errors", "-Werror"]


def needs(program):
    missing = not shutil.which(program) and os.environ.get("CI") != "true"
    return pytest.mark.skipif(missing, reason=f"NOT TESTED: {program} is missing; tools/test installs it")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place, and then moved."""
    folder = tmp_path_factory.mktemp("library")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    (link,) = prefix.rglob("libpulsepack.so")
    return link


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def build_with_cmake(source, prefix, build):
    output_of("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", build)
    return build / "example"


def check_example(program, prefix, folder):
    """The installed command must find in the store what the example says that it published."""
    example, cli = Cli(program, folder), Cli(prefix / "bin" / "pulsepack", folder)
    digests = re.findall(r"^step \d: ([0-9a-f]{64})$", example("store").stdout, re.MULTILINE)
    assert len(set(digests)) == 3
    cli("restore", "store", "out")
    assert digests[-1] in cli("digest", "out").stdout
    return example


def test_the_cpp_example_builds_with_find_package(prefix, tmp_path):
    program = build_with_cmake(ROOT / "examples" / "cpp", prefix, tmp_path / "build")
    example = check_example(program, prefix, tmp_path)
    # An exception from inside the library is caught by its type. Each run signs with a new key.
    assert example("store", fails="untrusted").stderr.startswith("untrusted: ")


def test_find_package_refuses_an_earlier_minor_release(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(old C)\nfind_package(pulsepack 0.1 REQUIRED)\n"
    )
    command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert 'compatible with requested version "0.1"' in " ".join(done.stderr.split())


def test_the_c_example_builds_with_pkg_config(prefix, library, tmp_path):
    search = os.environ | {"PKG_CONFIG_LIBDIR": str(library.parent / "pkgconfig"), "PKG_CONFIG_PATH": ""}
    flags = output_of("pkg-config", "--cflags", "--libs", "pulsepack", env=search).split()
    source, program = ROOT / "examples" / "c" / "main.c", tmp_path / "example"
    output_of("cc", "-std=c99", *STRICT, source, *flags, f"-Wl,-rpath,{library.parent}", "-o", program)
    check_example(program, prefix, tmp_path)


def test_the_c_target_leaves_the_cpp_standard_alone(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(old CXX)\nset(CMAKE_CXX_STANDARD 11)\n"
        "find_package(pulsepack REQUIRED)\nadd_executable(example main.cc)\n"
        "target_link_libraries(example pulsepack::c)\n"
    )
    (tmp_path / "main.cc").write_text(
        '#include <pulsepack/pulsepack.h>\n#include <stdio.h>\nstatic_assert(__cplusplus == 201103, "");\n'
        "int main() { puts(pulsepack_version()); }\n"
    )
    version = output_of(build_with_cmake(tmp_path, prefix, tmp_path / "build")).strip()
    assert version in output_of(prefix / "bin" / "pulsepack", "--version").split()


def test_the_tree_is_complete_and_names_no_other_folder(prefix, library):
    version = output_of(prefix / "bin" / "pulsepack", "--version").split()[-1]
    dynamic = output_of("readelf", "--dynamic", library)
    assert f"soname: [libpulsepack.so.{version.rpartition('.')[0]}]" in dynamic
    assert "RPATH" not in dynamic and "RUNPATH" not in dynamic
    assert files_in(prefix / "include") == files_in(ROOT / "reference" / "include")
    assert files_in(prefix / "share" / "pulsepack" / "schema") == files_in(ROOT / "schema")
    assert (prefix / "share" / "doc" / "pulsepack" / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    for path in [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]:
        assert not [place for place in (ROOT, BUILD, prefix.parent) if str(place) in path.read_text()], path


def test_each_header_stands_alone_on_the_standard_library(prefix, tmp_path):
    includes = {
        f'"pulsepack/{header.name}"': re.findall(r"^\s*#\s*include\s*(\S+)", header.read_text(), re.MULTILINE)
        for header in prefix.glob("include/pulsepack/*")
    }
    others = {name for names in includes.values() for name in names} - includes.keys()
    assert others and not [name for name in others if not re.fullmatch(r"<[a-z_]+>|<std(def|int)\.h>", name)]

    # Most of the time would go into options.h, so it is precompiled for the headers that include it anyway.
    common = '"pulsepack/options.h"'
    compiler = ["c++", "-std=c++20", *STRICT, "-I", prefix / "include"]
    (tmp_path / "common.h").write_text(f"#include {common}\n")
    output_of(*compiler, "-xc++-header", tmp_path / "common.h", "-o", tmp_path / "common.h.gch")

    def has_common(name):
        return name == common or any(map(has_common, includes.get(name, [])))

    def check(name):
        shortcut = ["-include", tmp_path / "common.h"] if has_common(name) else []
        output_of(*compiler, *shortcut, "-fsyntax-only", "-xc++", "-", input=f"#include {name}\n")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(check, includes))


def test_the_c_header_has_every_error_class(prefix):
    def values(header, pattern):
        text = (prefix / "include" / "pulsepack" / header).read_text()
        return {name.lower(): int(value) for name, value in re.findall(pattern, text, re.MULTILINE)}

    assert values("error.h", r"(?s)^  (\w+) = (\d+),(?=.*name_of\(ErrorClass)") == EXIT_CODES
    assert values("pulsepack.h", r"PULSEPACK_ERROR_(\w+) = (\d+)") == EXIT_CODES | {"internal": 1}


@needs("clang++")
def test_the_library_exports_the_public_api_and_nothing_else(prefix, library):
    api, exported = declared_in(prefix / "include"), exported_by(library)
    assert {
        "pulsepack_patch",
        "typeinfo for pulsepack::Error",
        "pulsepack::Publisher::finish()",
    } <= api.required
    assert not api.required - exported, "declared, but not marked PULSEPACK_API"
    assert not exported - api.required - api.optional, "exported, but no part of the API"


@needs("dpkg-shlibdeps")
def test_the_packages_hold_the_installed_tree(prefix, tmp_path):
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (tarball,), (deb,) = tmp_path.glob("*.tar.gz"), tmp_path.glob("*.deb")
    with tarfile.open(tarball) as archive:
        assert {entry.name.partition("/")[2] for entry in archive if not entry.isdir()} == files_in(prefix)
    output_of("dpkg-deb", "--raw-extract", deb, tmp_path / "deb")
    assert files_in(tmp_path / "deb" / "usr") == files_in(prefix)
    output_of(tmp_path / "deb" / "usr" / "bin" / "pulsepack", "--version")
    depends = output_of("dpkg-deb", "--field", deb, "Depends")
    assert all(name in depends for name in ("libc6", "libcurl", "libssl", "libzstd", "liblz4")), depends
    assert "-dev" not in depends
    assert "ldconfig" in (tmp_path / "deb" / "DEBIAN" / "postinst").read_text()
