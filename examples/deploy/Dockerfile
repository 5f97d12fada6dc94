# From the repository's root: docker build --file examples/deploy/Dockerfile --tag usvt .
# The image has no torch, so its upstream and its mitigator are other servers.
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/usvt \
    && /opt/usvt/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[postgres]"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home usvt && install -d -o usvt -m 700 /data
COPY --from=build /opt/usvt /opt/usvt
ENV PATH=/opt/usvt/bin:$PATH USVT_HOME=/data USVT_HOST=0.0.0.0
USER 10001
VOLUME /data
EXPOSE 8100
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8100/healthz')"]
ENTRYPOINT ["usvt"]
CMD ["serve"]
