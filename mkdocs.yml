site_name: pulsepack
site_dir: build/site
# The pages are all over the project, and the hook adds them. This folder has only the style sheet.
docs_dir: tools/site/theme
hooks: [tools/site/project_files.py]
extra_css: [manual.css]
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: README.md
  - docs/install.md
  - docs/tutorial.md
  - docs/concepts.md
  - Guides:
      - docs/guides/following.md
      - docs/guides/vllm.md
      - docs/guides/sglang.md
      - docs/guides/fleet.md
      - docs/guides/training.md
      - docs/guides/resume.md
      - docs/guides/archiving.md
      - docs/guides/forks.md
      - docs/guides/stores.md
      - docs/guides/signing.md
      - docs/guides/recovery.md
      - docs/guides/operations.md
      - docs/guides/loco.md
  - Reference:
      - Command line: docs/reference/cli.md
      - docs/reference/conventions.md
      - docs/reference/publishing.md
      - docs/reference/trainers.md
      - docs/reference/pull.md
      - docs/reference/pruning.md
      - docs/reference/integrity.md
      - docs/reference/origins.md
      - docs/reference/stats.md
      - docs/reference/stores.md
      - Python API: docs/reference/python.md
      - docs/reference/tensors.md
      - docs/reference/gpus.md
      - docs/reference/ranks.md
      - docs/reference/dcp.md
      - docs/reference/engines.md
      - docs/reference/fleet.md
      - docs/reference/loco.md
      - docs/reference/library.md
  - docs/support.md
  - docs/benchmarks.md
  - docs/upgrading.md
  - Specification:
      - spec/README.md
      - spec/errors.md
      - spec/limits.md
      - spec/versioning.md
      - spec/blocks.md
      - spec/model.md
      - spec/digests.md
      - spec/objects.md
      - spec/flatbuffers.md
      - spec/manifest.md
      - spec/edges.md
      - spec/delta-file.md
      - spec/chain.md
      - spec/reading.md
      - spec/signatures.md
      - spec/threat-model.md
      - spec/writing.md
      - spec/stores.md
      - spec/local-copies.md
      - spec/pruning.md
      - spec/mirrors.md
      - spec/features.md
      - spec/origins.md
      - spec/loco.md
      - spec/examples.md
      - spec/pulse.md
  - Conformance:
      - conformance/README.md
      - conformance/implementing.md
      - conformance/protocol.md
      - conformance/ci.md
      - conformance/reports.md
      - conformance/export.md
      - conformance/cases.md
      - conformance/minimal/README.md
      - conformance/untested.md
  - Project:
      - CONTRIBUTING.md
      - docs/architecture.md
      - compatibility/README.md
      - fuzz/README.md
      - SECURITY.md
