# The CUDA libraries come as wheels, so a host needs only NVIDIA's driver. With no GPU, the same
# image runs on the CPU.
FROM python:3.12-slim

# One pip command, so that torch and CuPy agree on the CUDA wheels.
COPY pyproject.toml README.md /src/
COPY gpu_optml /src/gpu_optml
COPY kernels /src/kernels
RUN pip install --no-cache-dir "/src[cupy]" \
    && useradd --uid 1000 --no-create-home solver \
    && install -d -m 1777 /cache /data

# Any user may write to both, so `--user` works. A volume on /cache keeps compiled kernels.
ENV HOME=/cache \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /data
USER 1000

ENTRYPOINT ["gpu-optml"]
