# `make docs` builds this into site/, and `.venv/bin/mkdocs serve` shows it.
# The paths under nav are from the repository's root: see tools/site.py.
site_name: lightning_cohort
strict: true
use_directory_urls: false
hooks: [tools/site.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: mkdocs
  highlightjs: false  # It would be fetched from a CDN. Pygments colours the code instead.
  navigation_depth: 3

plugins:
  - search:
      separator: '[\s\-.,:;=()\[\]{}"/]+'  # So that `kl_coef` finds `model.loss.kl_coef`

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: "#"}

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - docs/recipes.md
      - docs/data.md
      - docs/models.md
      - docs/tasks.md
      - docs/rewards.md
      - docs/tools.md
      - docs/served-models.md
      - docs/hardware.md
      - docs/runs.md
      - docs/watching.md
      - docs/safeguards.md
      - docs/scores.md
      - docs/evaluation.md
      - docs/sweeps.md
      - docs/export.md
      - docs/serving.md
      - docs/sharing.md
      - docs/python.md
      - docs/trl.md
      - docs/extending.md
      - docs/troubleshooting.md
  - Methods:
      - docs/methods.md
      - docs/co-rl.md
      - docs/agon.md
      - docs/cosir.md
      - docs/cosir-documents.md
      - docs/transfer.md
      - docs/sft.md
      - docs/distillation.md
      - docs/papers.md
  - Reference:
      - docs/reference.md
      - docs/results.md
      - docs/performance.md
      - CHANGELOG.md
      - CONTRIBUTING.md
