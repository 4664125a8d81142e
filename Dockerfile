FROM python:3.14-slim AS build
RUN python -m venv --without-pip /opt/berth
COPY requirements.lock /src/
RUN pip --python /opt/berth/bin/python install --no-cache-dir --no-compile --no-deps --only-binary :all: -r /src/requirements.lock
# Berth parses objects itself, and so never loads the client's generated classes, which are most of the image.
RUN find /opt/berth -regex '.*/kubernetes/\(aio/\)?client/\(api\|models\)/[^_][^/]*' -delete
COPY pyproject.toml README.md /src/
COPY manifests /src/manifests
COPY webhook /src/webhook
RUN pip --python /opt/berth/bin/python install --no-cache-dir --no-compile --no-deps /src
# A read-only root cannot keep bytecode, so without this each start would compile all that it imports.
# Bytecode that is checked by file times goes stale when a builder or a registry rewrites them.
RUN python -m compileall -q --invalidation-mode unchecked-hash -x '/tests?/' /opt/berth/lib

FROM python:3.14-slim
# The base image has none for the standard library either.
RUN python -m compileall -q -f --invalidation-mode unchecked-hash -x '/(tests?|site-packages)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["berth"]
