site_name: nli-jax
theme:
  name: readthedocs
  highlightjs: false # it would load from another site
use_directory_urls: false # so that site/index.html works without a server
markdown_extensions:
  - md_in_html
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
  links:
    not_found: info # a link may lead out of docs/; tests/test_docs.py checks that every target exists
nav:
  - Start: index.md
  - Audit:
      - auditing.md
      - gates.md
  - Attack:
      - attack.md
  - Repair:
      - repair.md
      - decoding.md
  - Check answers: check.md
  - Run experiments:
      - runs.md
      - studies.md
      - devices.md
      - extending.md
      - own-loop.md
      - results.md
      - differences.md
  - Inputs:
      - files.md
      - models.md
      - served.md
      - rules.md
      - transformations.md
  - Tools:
      - evidence.md
      - exports.md
      - aligner.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/python.md
      - reference/functional.md
      - glossary.md
      - performance.md
      - architecture.md
