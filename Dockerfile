# The default target is the CPU image. `--target gpu` adds PyTorch and its CUDA libraries.

# The base may be any Debian with Python 3.11 or later, pip and venv. Use a digest to pin it exactly.
ARG BASE=python:3.11.14-slim-bookworm

FROM ${BASE} AS cpu-dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_CONFIG_FILE=/run/secrets/pip_config
WORKDIR /source
# Both secrets are optional: a pip.conf, and the certificates of a mirror or a proxy. Neither is stored in the image.
COPY requirements/runtime.txt requirements/build.txt ./
RUN --mount=type=secret,id=pip_config --mount=type=secret,id=ca_bundle \
    if [ -s /run/secrets/ca_bundle ]; then export PIP_CERT=/run/secrets/ca_bundle; fi \
    && python3 -m venv /opt/tools \
    && python3 -m venv --without-pip /opt/oarlock \
    && /opt/tools/bin/pip install --quiet --only-binary :all: --no-deps -r build.txt \
    && /opt/tools/bin/pip --python /opt/oarlock install --quiet --only-binary :all: --no-deps -r runtime.txt


# This stage does not depend on the source, so a source change does not download the CUDA libraries again.
FROM cpu-dependencies AS gpu-dependencies
COPY requirements/gpu.txt ./
RUN --mount=type=secret,id=pip_config --mount=type=secret,id=ca_bundle \
    if [ -s /run/secrets/ca_bundle ]; then export PIP_CERT=/run/secrets/ca_bundle; fi \
    && /opt/tools/bin/pip --python /opt/oarlock install --quiet --only-binary :all: --no-deps -r gpu.txt


FROM cpu-dependencies AS cpu-environment
COPY pyproject.toml README.md LICENSE ./
COPY client/oarlock_client client/oarlock_client
COPY server server
RUN /opt/tools/bin/hatchling build --target wheel \
    && /opt/tools/bin/pip --python /opt/oarlock install --quiet --no-index --no-deps dist/*.whl \
    && /opt/tools/bin/pip --python /opt/oarlock check
# The checkout's file modes depend on its owner's umask, and the server's user must be able to read these.
COPY examples/models /models
COPY deploy/healthcheck.py /opt/oarlock/
RUN chmod -R a+rX /models /opt/oarlock/healthcheck.py


FROM gpu-dependencies AS gpu-environment
COPY --from=cpu-environment /source/dist dist
COPY --from=cpu-environment /opt/oarlock/healthcheck.py /opt/oarlock/
# With --no-index, this fails if gpu.txt does not satisfy the extra.
RUN /opt/tools/bin/pip --python /opt/oarlock install --quiet --no-index "$(echo dist/*.whl)[gpu]"


FROM ${BASE} AS server
LABEL org.opencontainers.image.title="Oarlock" \
      org.opencontainers.image.description="An inference server for PaddlePaddle programs" \
      org.opencontainers.image.licenses="Apache-2.0"
# A volume mounted here hides the example.
COPY --from=cpu-environment /models /models
ENV PATH=/opt/oarlock/bin:$PATH OARLOCK_HOST=0.0.0.0 OARLOCK_PATHS=/models
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 8000 8001
HEALTHCHECK --interval=15s --timeout=5s --start-period=120s CMD ["python", "-I", "-S", "/opt/oarlock/healthcheck.py"]
ENTRYPOINT ["oarlock"]
CMD ["serve"]


FROM server AS gpu
COPY --from=gpu-environment /opt/oarlock /opt/oarlock
ENV OARLOCK_DEVICE=cuda
# The NVIDIA container runtime mounts the host's driver, and rejects one that is too old for the CUDA in gpu.txt.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility NVIDIA_REQUIRE_CUDA="cuda>=13.0"
# Some Kubernetes device plugins mount the driver here instead.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64


# The last stage is the default target.
FROM server AS cpu
COPY --from=cpu-environment /opt/oarlock /opt/oarlock
