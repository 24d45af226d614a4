import pytest

from tests.public_names import faults

PACKAGE = {
    "toolkit": "__all__ = ['require']",
    "core/errors": "def require(): ...\ndef _helper(): ...",
    "methods/__init__": "__all__ = ['Method']",
    "methods/base": "class Method:\n    def _hook(self): ...\ndef unlisted(): ...",
    "tasks/__init__": "__all__ = []",
}


@pytest.mark.parametrize(
    ("module", "code", "fault"),
    [
        ("methods/mine", "from top.toolkit import require", None),
        ("methods/mine", "from top.methods.base import Method", None),
        ("methods/mine", "from top.methods.helpers import anything", None),
        ("methods/mine", "from top.core.errors import require", "not public"),
        ("methods/mine", "from top import toolkit", None),
        ("methods/mine", "from .base import unlisted", "not public"),
        ("methods/mine", "from top.methods import base", "not public"),
        ("rollout/x", "def _hook(): method._hook()", "private to methods.base"),
        ("methods/mine", "import top.core.errors", "not public"),
        ("methods/mine", "from ..core.errors import require", "not public"),
        ("methods/mine", "from top.methods.base import unlisted", "not public"),
        ("tasks/mine", "def f():\n    from top.toolkit import unlisted", "not public"),
        ("methods/mine", "class A(Method):\n    def _hook(self): ...", "private member"),
        ("rollout/x", "method._hook()", "private to methods.base"),
        ("rollout/x", "method._hook = 1", "private to methods.base"),
        ("rollout/x", "getattr(method, '_hook')", "private to methods.base"),
        ("rollout/x", "class A(Method):\n    def f(self): self._hook()", "private to methods"),
        ("rollout/x", "from top.core.errors import _helper", "private to core.errors"),
        ("rollout/x", "class A:\n    def _hook(self): self._hook()", None),
        ("rollout/x", "named_tuple._replace(a=1)", None),
    ],
)
def test_each_kind_of_fault_is_found(tmp_path, module, code, fault):
    for name, text in (PACKAGE | {module: code}).items():
        path = tmp_path / "top" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    found = list(faults(tmp_path / "top"))
    assert [fault in text for text in found] == ([True] if fault else [])
