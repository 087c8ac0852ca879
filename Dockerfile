# The image for the workers, the bridge and the Jobs.
ARG BASE_IMAGE=python:3.15-slim

FROM ${BASE_IMAGE}
RUN useradd --uid 10001 --create-home standpipe && python -m venv /opt/standpipe
ENV PATH=/opt/standpipe/bin:$PATH PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1
WORKDIR /source

# The dependencies have a layer of their own, so a change to the code builds and ships in seconds.
COPY pyproject.toml constraints.txt ./
# inflate64 has no wheel for this Python, so it is compiled.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    | pip install --constraint constraints.txt --requirement /dev/stdin \
    && apt-get purge --yes --auto-remove gcc libc6-dev && rm -rf /var/lib/apt/lists/*
COPY . .
RUN pip install --no-deps .

# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /home/standpipe
CMD ["standpipe", "--help"]
