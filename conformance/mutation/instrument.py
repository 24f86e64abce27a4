"""Loads a copy of minipack with a probe wherever a fault can be planted."""

import ast
import sys
from collections import Counter
from collections.abc import Callable, Collection
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from minipack.flatbuffers import NUMBERS, STRUCTS, TABLES
from runner.cases import CONFORMANCE, Json
from runner.features import FEATURES

from .probes import Probes

MINIMAL = CONFORMANCE / "minimal"
PACKAGE = "mutant"
SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
WIDTHS = {
    kind: {f.name: 8 * NUMBERS.get(f.type, 0) for f in fields} for kind, fields in (TABLES | STRUCTS).items()
}
FIELD_BITS = {
    name: bits
    for bits, name in sorted((b, n) for each in WIDTHS.values() for n, b in each.items())
    if bits > 8
}
# The functions that read a number, or write one, with its bits.
READERS = {"read_varint": 21, "unary": 24, "golomb": 64, "rice": 44, "bits": 63}
WRITERS = {"u32": 32, "u64": 64}
# These know nothing of the format, or run once before any fault is planted.
LEFT_ALONE = {"load_schema", "size_of", "alignment_of", "is_inline", "limit", "require"}
WRITER_MODULES = {"writing", "encoding"}


def name_of(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


class Instrumenter(ast.NodeTransformer):
    """A site is named by its function and its code, so that the name survives edits elsewhere."""

    def __init__(self, module: str) -> None:
        self.module, self.function, self.uses = module, "", Counter[str]()

    def site(self, node: ast.AST) -> ast.Constant:
        name = f"{self.module}.{self.function}: {ast.unparse(node)}"
        self.uses[name] += 1
        return ast.Constant(name if self.uses[name] == 1 else f"{name} #{self.uses[name]}")

    @staticmethod
    def probe(method: str, *arguments: ast.expr) -> ast.Call:
        return ast.Call(
            ast.Attribute(ast.Name("probes", ast.Load()), method, ast.Load()), list(arguments), []
        )

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self.function = self.function, node.name
        if node.name not in LEFT_ALONE:
            node.body = [self.visit(statement) for statement in node.body]
        self.function = outer
        return node

    def visit(self, node: ast.AST) -> Any:
        is_code = self.function or isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        return super().visit(node) if is_code and not isinstance(node, ast.JoinedStr) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr not in FIELD_BITS or not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        site = self.site(node)
        self.generic_visit(node)
        return self.probe("number", site, ast.Constant(FIELD_BITS[node.attr]), node)

    def is_in_feature(self) -> bool:
        """Features are mostly names and conditions, so their code gets faults in those too."""
        return self.module.startswith("features.")

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        site = self.site(ast.Call(ast.Name("if"), [node.test], []))
        self.generic_visit(node)
        node.test = self.probe("branch", site, node.test) if self.is_in_feature() else node.test
        return node

    visit_IfExp = visit_If

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if self.is_in_feature() and isinstance(node.ops[0], ast.In):
            return self.probe("member", self.site(node), *map(self.visit, [node.left, *node.comparators]))
        if any(type(sign) not in SIGNS for sign in node.ops):
            return self.generic_visit(node)
        operands = [node.left, *node.comparators]
        sites = [
            self.site(ast.Compare(operands[i], [sign], [operands[i + 1]])) for i, sign in enumerate(node.ops)
        ]
        operands = list(map(self.visit, operands))
        signs = (ast.Constant(SIGNS[type(sign)]) for sign in node.ops)
        method = "compare_text" if self.is_in_feature() else "compare"
        pairs: list[ast.expr] = [
            self.probe(method, sites[i], sign, *operands[i : i + 2]) for i, sign in enumerate(signs)
        ]
        return ast.BoolOp(ast.And(), pairs) if len(pairs) > 1 else pairs[0]

    def checked(self, condition: ast.expr) -> ast.expr:
        if isinstance(condition, ast.BoolOp) and isinstance(condition.op, ast.And):
            return ast.BoolOp(ast.And(), list(map(self.checked, condition.values)))
        return self.probe(
            "check", self.site(ast.Call(ast.Name("require"), [condition], [])), self.visit(condition)
        )

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = name_of(node)
        if name == "require":
            node.args[0] = self.checked(node.args[0])
            return node
        site = self.site(ast.Call(node.func, node.args[:2], []) if name == "limit" else node)
        self.generic_visit(node)
        if name == "limit":
            node.args[:2] = [ast.Starred(self.probe("limit", site, *node.args[:2]), ast.Load())]
        elif name in WRITERS and node.args:
            node.args[0] = self.probe("number", site, ast.Constant(WRITERS[name]), node.args[0])
        elif name in READERS and not (name == "bits" and isinstance(node.args[0], ast.Constant)):
            return self.probe("number", site, ast.Constant(READERS[name]), node)
        elif name == "number" and isinstance(size := node.args[-1], ast.Constant):
            return self.probe("number", site, ast.Constant(8 * int(str(size.value))), node)
        elif name in ("sorted", "reversed"):
            return ast.Call(self.probe("order").func, [site, node.func, *node.args], node.keywords)
        elif name == "fullmatch" and self.is_in_feature():
            return self.probe("grammar", site, *node.args)
        elif name == "urandom":
            return self.probe("random", site, node)
        return node

    def visit_Assign(self, node: ast.Assign | ast.AugAssign) -> ast.AST:
        """A writer's change to a field can be left out."""
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if (
            self.module not in WRITER_MODULES
            or not isinstance(target, ast.Attribute)
            or self.function == "__init__"
        ):
            return self.generic_visit(node)
        site = self.site(node)
        self.generic_visit(node)
        return ast.If(self.probe("runs", site), [node], [])

    visit_AugAssign = visit_Assign


class Loader(SourceFileLoader):
    probes: Probes

    def get_code(self, fullname: str) -> CodeType:
        tree = Instrumenter(fullname.partition(".")[2]).visit(ast.parse(self.get_data(self.path)))
        return compile(ast.fix_missing_locations(tree), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["probes"] = self.probes
        super().exec_module(module)


class Finder(MetaPathFinder):
    def __init__(self, probes: Probes) -> None:
        self.probes = probes

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        package, *parts = fullname.split(".")
        if package != PACKAGE:
            return None
        path = MINIMAL.joinpath("minipack", *parts)
        loader = Loader(fullname, str(path / "__init__.py" if path.is_dir() else path.with_suffix(".py")))
        loader.probes = self.probes
        return spec_from_file_location(fullname, loader.path, loader=loader)


def adapter_of(package: str) -> Callable[[Json], Json]:
    names: dict[str, Any] = {"__name__": f"{package}_adapter"}
    exec((MINIMAL / "adapter").read_text().replace("from minipack", f"from {package}"), names)
    answer: Callable[[Json], Json] = names["answer"]
    return answer


def instrument_feature_names(probes: Probes, names: Any) -> None:
    """minipack decides in one place what others decide for each field and each kind of object."""
    counts, check = names.counts, names.check_read_features

    def counts_with_faults(field: str, named: Collection[str]) -> bool:
        return probes.branch(f"features.read: {field}", counts(field, named))

    def check_with_faults(root_type: str, named: list[str]) -> None:
        def is_checked(name: str) -> bool:
            is_misplaced = name in FEATURES and name not in names.READ_FEATURES.get(root_type, [])
            return not is_misplaced or probes.runs(f"features.refusal: {name} in {root_type}")

        check(root_type, list(filter(is_checked, named)))

    names.counts, names.check_read_features = counts_with_faults, check_with_faults


def instrumented_adapter(probes: Probes) -> Callable[[Json], Json]:
    sys.meta_path.insert(0, Finder(probes))
    answer, writer = adapter_of(PACKAGE), vars(sys.modules[f"{PACKAGE}.flatbuffers"])["Writer"]
    write_value = writer.value

    def write_with_faults(self: object, kind: str, position: int, value: object) -> None:
        write_value(
            self, kind, position, probes.written(kind, WIDTHS[kind], value) if kind in WIDTHS else value
        )

    writer.value = write_with_faults
    instrument_feature_names(probes, sys.modules[f"{PACKAGE}.features.names"])
    return answer
