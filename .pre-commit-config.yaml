repos:
  - repo: local
    hooks:
      - id: lint
        name: make lint
        entry: make lint
        language: system
        files: \.(py|toml)$
        pass_filenames: false
      - id: lint-workflows
        name: make lint-workflows
        entry: make lint-workflows
        language: system
        files: ^\.github/workflows/
        pass_filenames: false
      - id: test-fast
        name: make test-fast
        entry: make test-fast
        language: system
        always_run: true
        pass_filenames: false
        stages: [pre-push]

default_stages: [pre-commit]
default_install_hook_types: [pre-commit, pre-push]
