"""The symbols that the public headers declare, as clang sees them, and those that a library exports."""

import json
import re
import subprocess
from dataclasses import dataclass, field

FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXDestructorDecl", "CXXConversionDecl"}
DEFINED_IN_HEADER = ("inline", "constexpr", "isImplicit", "explicitlyDefaulted", "explicitlyDeleted", "pure")


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def demangled(symbols):
    """This also makes one name of the variants of a constructor or destructor."""
    return set(output_of("c++filt", input="\n".join(symbols)).splitlines())


@dataclass
class Api:
    required: set = field(default_factory=set)  # what a program can get only from the library
    optional: set = field(default_factory=set)  # what a program can also make from the headers

    def add(self, node, scope=()):
        kind, inner = node.get("kind"), node.get("inner", [])
        if kind in FUNCTIONS and "mangledName" in node:
            has_body = any(child.get("kind") == "CompoundStmt" for child in inner)
            in_header = has_body or any(node.get(mark) for mark in DEFINED_IN_HEADER)
            (self.optional if in_header else self.required).add(node["mangledName"])
        elif kind in ("NamespaceDecl", "CXXRecordDecl", "LinkageSpecDecl"):
            scope = (*scope, node["name"]) if "name" in node else scope
            if "definitionData" in node:
                name = "::".join(scope)
                polymorphic = node["definitionData"].get("isPolymorphic")
                (self.required if polymorphic else self.optional).add(f"typeinfo for {name}")
                self.optional |= {f"typeinfo name for {name}", f"vtable for {name}"}
            for child in inner:
                self.add(child, scope)


def declared_in(include):
    source = "".join(f"#include <pulsepack/{header.name}>\n" for header in sorted(include.glob("*/*.h")))
    dump = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=pulsepack"]
    text = output_of(
        "clang++", "-std=c++20", "-fsyntax-only", *dump, "-I", include, "-xc++", "-", input=source
    )
    api = Api()
    for declaration in re.findall(r"^\{$.*?^\}$", text, re.MULTILINE | re.DOTALL):
        api.add(json.loads(declaration))
    return Api(demangled(api.required), demangled(api.optional))


def exported_by(library):
    return demangled(output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split())
