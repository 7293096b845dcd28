# The CUDA libraries come as wheels, so a host needs only NVIDIA's driver. With no GPU, the same
# image runs on the CPU.
FROM python:3.12-slim

# 13, or 12 for a host whose driver is older than 580.
ARG CUDA=13

# One pip command, so that torch and CuPy agree on the CUDA wheels.
COPY pyproject.toml README.md /src/
COPY gpu_optml /src/gpu_optml
COPY kernels /src/kernels
RUN case "$CUDA" in 12|13) ;; *) echo "CUDA must be 12 or 13, not $CUDA" >&2; exit 1;; esac \
    && pip install --no-cache-dir "/src[cuda${CUDA}]" \
    && useradd --uid 1000 --no-create-home solver \
    && install -d -m 1777 /cache /data

# Any user may write to both, so `--user` works. A volume on /cache keeps compiled kernels.
ENV HOME=/cache
# GKE mounts the driver in /usr/local/nvidia, and leaves it to the image to look there.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=${PATH}:/usr/local/nvidia/bin
WORKDIR /data
USER 1000

ENTRYPOINT ["gpu-optml"]
