FROM python:3.15-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY service service
COPY workers workers
COPY migrations migrations
RUN python -m venv /opt/examlens \
    && /opt/examlens/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt .

FROM python:3.15-slim
RUN useradd --create-home --uid 10001 examlens && install -d -o examlens -m 700 /data
COPY --from=build /opt/examlens /opt/examlens
ENV PATH=/opt/examlens/bin:$PATH EXAMLENS_DATA_DIR=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/readyz')"]
CMD ["examlens", "serve", "--host", "0.0.0.0", "--port", "8000"]
