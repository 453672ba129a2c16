# A CPU image that serves the built-in models with no compiler, network or writable folder.
# docs/deployment.md shows how to run it.
FROM python:3.12-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends g++
RUN python -m venv /opt/clstance
ENV PATH=/opt/clstance/bin:$PATH PIP_NO_CACHE_DIR=1 CLSTANCE_REQUIRE_KERNELS=1
WORKDIR /source
COPY constraints.txt .
RUN pip install --constraint constraints.txt --no-deps \
    --index-url https://download.pytorch.org/whl/cpu torch
COPY . .
RUN pip install --constraint constraints.txt .
WORKDIR /models
RUN clstance build \
    && for model in stance framing stance-memnet; do clstance export $model /models/$model || exit; done \
    && chmod -R a+rX /models /opt/clstance

FROM python:3.12-slim
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -r /var/lib/apt/lists/*
COPY --from=build /opt/clstance /opt/clstance
COPY --from=build /models /models
# On this address the server starts only with TLS and authentication, or with --insecure.
ENV PATH=/opt/clstance/bin:$PATH \
    CLSTANCE_HOST=0.0.0.0 \
    CLSTANCE_MODEL="/models/stance /models/framing /models/stance-memnet" \
    CLSTANCE_REQUIRE_KERNELS=1 \
    HF_HUB_OFFLINE=1
USER 10001:10001
EXPOSE 50051
ENTRYPOINT ["clstance", "serve"]
