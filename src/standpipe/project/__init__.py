"""A user's pipelines, as prefect.yaml or a state store describes them. Needs no Prefect."""
