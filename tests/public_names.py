"""Check that the package keeps to its own public interface. `make lint` runs this.

- No package reads or sets an underscore name of another.
- A built-in method or task is written as a user's would be. From outside its own folder, and from
  the base classes' files, it imports only names that a public module has in `__all__`. The helper
  modules that the tasks share keep the same rule, so they reach nothing that a user cannot.
"""

import ast
import sys
from pathlib import Path

PUBLIC = (
    "records",
    "toolkit",
    "methods",
    "tasks",
    "tasks.rating",
    "tasks.documents",
    "rewards",
    "data",
)
BUILT_IN = ("methods", "tasks")
BASES = ("methods.base", "tasks.base", "tasks.tool_settings", "tasks.teams.base")


def faults(root):
    trees, folders = {}, {}
    for path in sorted(root.rglob("*.py")):
        parts = path.relative_to(root).with_suffix("").parts
        module = ".".join(part for part in parts if part != "__init__")
        trees[module], folders[module] = ast.parse(path.read_bytes()), [root.name, *parts[:-1]]
    defined = {module: defined_names(tree) for module, tree in trees.items()}
    exports = {module: exported_names(trees[module]) for module in PUBLIC if module in trees}
    for module, tree in trees.items():
        for line, name, is_on_self in underscore_uses(tree):
            if owner := foreign_owner(module, name, is_on_self, defined):
                yield f"{module}, line {line}: {name} is private to {owner}"
        if package_of(module) not in BUILT_IN or module in (*BASES, *BUILT_IN):
            continue
        for line, source, name in imports(tree, root.name, folders[module]):
            if not is_allowed(module, source, name, exports):
                yield f"{module}, line {line}: {name} of {source or root.name} is not public"
        for base in BASES:
            if package_of(base) == package_of(module) and base in trees:
                for name in sorted(private_members(trees[base]) & member_names(tree)):
                    yield f"{module}: {name} is a private member of {base}"


def is_allowed(module, source, name, exports):
    if (whole := f"{source}.{name}".lstrip(".")) in (*BASES, *PUBLIC):
        return whole in PUBLIC
    if source in BASES:
        return name in exports[package_of(source)]
    return package_of(source) == package_of(module) or name in exports.get(source, ())


def foreign_owner(module, name, is_on_self, defined):
    """A name that none of our packages defines is a library's, and is not judged here."""
    owners = [other for other, names in defined.items() if name in names]
    foreign = [other for other in owners if package_of(other) != package_of(module)]
    is_own = is_on_self and len(foreign) < len(owners)
    return None if is_own or not foreign else foreign[0]


def package_of(module):
    return module.partition(".")[0]


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def on_self(node):
    return ast.unparse(node.value) in ("self", "cls", "super()")


def defined_names(tree):
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and on_self(node):
            names.add(node.attr)
        elif isinstance(node, ast.keyword) and node.arg:  # As in `vars(self).update(_x=1)`
            names.add(node.arg)
    return names


def private_members(tree):
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    return {name for cls in classes for name in defined_names(cls) if is_private(name)} - {"_"}


def member_names(tree):
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.bases]
    used = {name for _, name, _ in underscore_uses(tree)}
    return used.union(*map(defined_names, classes))


def underscore_uses(tree):
    for node in ast.walk(tree):
        names, is_on_self = [], False
        if isinstance(node, ast.Attribute):
            names, is_on_self = [node.attr], on_self(node)
        elif isinstance(node, ast.ImportFrom):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
            names = [str(x.value) for x in node.args[1:2] if isinstance(x, ast.Constant)]
        yield from ((node.lineno, name, is_on_self) for name in names if is_private(name))


def exported_names(tree):
    for node in tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return set(ast.literal_eval(node.value))
    return set()


def imports(tree, top, folder):
    """Each import from the package: its line, its module without `top`, and its name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            start = folder[: len(folder) + 1 - node.level] if node.level else []
            package, _, source = ".".join([*start, *filter(None, [node.module])]).partition(".")
            if package == top:
                yield from ((node.lineno, source, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            ours = [alias.name for alias in node.names if package_of(alias.name) == top]
            yield from ((node.lineno, name.partition(".")[2], "*") for name in ours)


if __name__ == "__main__":
    found = list(faults(Path(__file__).parents[1] / "lightning_cohort"))
    print("\n".join(found) or "The package uses only its public names.")
    sys.exit(bool(found))
