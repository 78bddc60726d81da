# Any Debian or Ubuntu image with Python 3.14 and venv. PyPI's torch brings CUDA with it.
ARG BASE_IMAGE=python:3.14-slim-bookworm
FROM ${BASE_IMAGE}

# tini forwards signals. Mesa draws MuJoCo's pictures through EGL, with no display or GPU.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        libegl1 libgl1 libgl1-mesa-dri libopengl0 tini \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:${PATH}
WORKDIR /opt/source

# Installing an empty project brings in the dependencies, so a change of code keeps this layer.
ARG EXTRAS=mujoco,box2d,atari,video,export,plot
# Another torch than the tested one, as lines of a requirements file that are separated by \n.
ARG TORCH=""
COPY pyproject.toml scripts/constraints.txt ./
# Box2D is built from source, and its compilers are removed again.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends g++ swig \
    && python3 -m venv /opt/venv \
    && if [ -n "${TORCH}" ]; then \
        printf '%b\n' "${TORCH}" >torch.txt \
        && pip install --no-cache-dir --requirement torch.txt \
        && sed -i -E '/^(torch=|triton=|cuda-|nvidia-)/d' constraints.txt; \
    fi \
    && mkdir trpo configs \
    && touch README.md trpo/__init__.py \
    && pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]" \
    && pip uninstall --yes trpo \
    && apt-get purge --yes --auto-remove g++ swig \
    && rm -rf /var/lib/apt/lists/*

COPY configs configs
COPY trpo trpo
COPY scripts/docker_entrypoint.sh ./
RUN pip install --no-cache-dir --no-deps . \
    && install --mode 755 docker_entrypoint.sh /usr/local/bin/docker_entrypoint \
    && useradd --no-create-home --home-dir /tmp trpo \
    && install --directory --owner trpo --group trpo /project

# Any user ID must work, and one with no passwd entry has neither a home nor a name.
ENV HOME=/tmp USER=trpo
# On a GPU, torch would compile a few kernels with Triton, which needs a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
ENV PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
WORKDIR /project

# No USER: the entrypoint leaves root for the owner of /project, who is known only at run time.
ENTRYPOINT ["tini", "-s", "--", "docker_entrypoint"]
CMD ["--help"]
