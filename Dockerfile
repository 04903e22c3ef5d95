# One image for every service. TORCH_INDEX_URL names another index for PyTorch, such as that of its CPU-only wheels.
# PYTHON_VERSION equals .python-version; a test compares them.
ARG PYTHON_VERSION=3.14
FROM python:${PYTHON_VERSION}-slim-bookworm AS build
ARG TORCH_INDEX_URL
RUN python -m venv /opt/facemill
ENV PATH=/opt/facemill/bin:$PATH
RUN pip install --no-cache-dir ${TORCH_INDEX_URL:+--index-url $TORCH_INDEX_URL} torch
COPY . /source
RUN pip install --no-cache-dir '/source[cluster,groups]'

FROM python:${PYTHON_VERSION}-slim-bookworm
# torch.compile needs a C compiler on a GPU.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -r /var/lib/apt/lists \
    && useradd --uid 10001 --create-home facemill \
    && install --directory --owner facemill --mode 700 /project /store /cache
COPY --from=build /opt/facemill /opt/facemill
ENV PATH=/opt/facemill/bin:$PATH XDG_CACHE_HOME=/cache PYTHONUNBUFFERED=1
USER 10001
WORKDIR /project
ENTRYPOINT ["facemill"]
CMD ["--help"]
