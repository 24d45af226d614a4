"""The `recipes` command."""

from pathlib import Path

from lightning_cohort.core.errors import require, suggest
from lightning_cohort.core.files import replacing
from lightning_cohort.recipe.layering import bundled_recipes


def run(name: str | None = None, *, output: str | None = None) -> None:
    """List the bundled recipes, or copy one out.

    Args:
        name: The recipe to copy.
        output: A new file. Null is NAME.yaml.
    """
    texts = {key: path.read_text(encoding="utf-8") for key, path in bundled_recipes().items()}
    if name is None:
        for key, text in texts.items():  # Each file's first line says what it is for.
            print(key.ljust(max(map(len, texts))), text.splitlines()[0].removeprefix("#"))
        return
    require(name in texts, f"There is no bundled recipe '{name}'. {suggest(name, texts)}")
    path = Path(output or f"{name}.yaml").expanduser()
    require(not path.exists(), f"{path} exists. Name another file with --output.")
    with replacing(path) as draft:
        draft.write_text(texts[name], encoding="utf-8")
    print(f"Wrote {path}. Edit it, and check it with: lightning-cohort plan --config {path}")
