FROM python:3.13-slim
RUN pip install --no-cache-dir 'mcp>=2,<3'
COPY server.py /srv/
USER 65532:65532
ENTRYPOINT ["python", "/srv/server.py"]
