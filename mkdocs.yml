site_name: Ensemble Parts
theme: readthedocs
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warnings: false }
            filters: ["!^_"]
            members_order: source
            show_source: false
            summary: { classes: true, functions: true }
