site_name: trapfold
exclude_docs: scripts/
hooks:
  - docs/scripts/mkdocs_hooks.py

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Overview: index.md
  - Concepts: concepts.md
  - Tasks:
      - Denoising: denoising.md
      - Deblurring and upscaling: deblurring.md
      - Volumes: volumes.md
      - Inpainting: inpainting.md
      - Your own operator: restoring.md
      - CT: ct.md
      - MRI: mri.md
      - Compressive sensing: sensing.md
      - Solvers: solving.md
      - Dictionary learning: dictionary.md
  - Models:
      - Shipped models: models.md
      - Training: training.md
      - Export: export.md
  - Reference:
      - Files and arrays: files.md
      - Python: reference.md
      - Results: results.md
      - Architecture: architecture.md
  - Replications:
      - Unfolded LADMM: replications/unfolded-ladmm.md
      - Deep dictionary learning: replications/deep-dictionary.md

validation:
  anchors: warn
  unrecognized_links: warn
  nav:
    omitted_files: warn
    not_found: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            filters: ["!^_"]
            docstring_style: numpy
            docstring_section_style: list
            separate_signature: true
            inherited_members: true
            show_bases: false
            show_source: false
            merge_init_into_class: true
