# The image for the workers, the bridge and the Jobs.
ARG BASE_IMAGE=python:3.15-slim

FROM ${BASE_IMAGE}
RUN useradd --uid 10001 --create-home standpipe && python -m venv /opt/standpipe
ENV PATH=/opt/standpipe/bin:$PATH PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1

# To upgrade, remove vendor/ and run the new version's `standpipe init --yes`.
COPY vendor /vendor
RUN pip install --constraint /vendor/constraints.txt /vendor/standpipe-*.whl

# Your own modules, such as transforms. There may be none, so prefect.yaml is named too.
COPY prefect.yaml *.py /project/
ENV PYTHONPATH=/project

# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /home/standpipe
CMD ["standpipe", "--help"]
