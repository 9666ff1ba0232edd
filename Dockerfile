# PyTorch's Linux wheels bring their own CUDA libraries; `docker run --gpus all` adds the host's driver.
FROM python:3.11-slim-bookworm

# PyTorch would compile some GPU kernels on first use, and this image has no compiler.
# HOME and USER serve a `docker run --user` whose number the image does not know.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    TORCH_DISABLE_NATIVE_JIT=1 \
    LCL_CACHE=/cache/features \
    HF_HOME=/cache/huggingface \
    MPLCONFIGDIR=/tmp/matplotlib \
    HOME=/tmp \
    USER=lcl

# The large libraries come first, in a layer that a change to the source does not rebuild.
RUN pip install --no-cache-dir torch==2.14.1 torchvision==0.29.1

COPY pyproject.toml README.md LICENSE /source/
COPY conf /source/conf
COPY lcl_torch /source/lcl_torch
RUN pip install --no-cache-dir /source \
    && useradd --uid 1000 lcl \
    && install -d -m 1777 /cache /data /runs

USER 1000
VOLUME ["/cache", "/data", "/runs"]
WORKDIR /runs
CMD ["lcl-train", "--help"]
