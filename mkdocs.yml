site_name: nli-jax
theme:
  name: readthedocs
  highlightjs: false # it would load from another site
use_directory_urls: false # so that site/index.html works without a server
hooks:
  - docs/equations.py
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
  - The method: method.md
  - Run experiments:
      - runs.md
      - studies.md
      - extending.md
      - own-loop.md
      - exports.md
      - devices.md
  - Test a model:
      - auditing.md
      - gates.md
      - judges.md
      - attack.md
      - repair.md
      - decoding.md
  - Check answers:
      - check.md
      - evidence.md
  - Inputs:
      - files.md
      - models.md
      - served.md
      - rules.md
      - transformations.md
  - The aligner: aligner.md
  - Measurements:
      - results.md
      - performance.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/python.md
      - reference/functional.md
      - reference/studies.md
      - glossary.md
      - architecture.md
