FROM python:3.12-slim
COPY . /source
RUN pip install --no-cache-dir /source && rm -r /source
RUN useradd --uid 10001 --no-create-home grbf && install -d -o grbf -m 700 /var/lib/grbf
USER 10001
# The kernels are compiled for the processor that runs them, so their cache lives in the volume.
ENV GRBF_STATE=/var/lib/grbf/state NUMBA_CACHE_DIR=/var/lib/grbf/kernels GRBF_LOG_FORMAT=json
VOLUME /var/lib/grbf
EXPOSE 5570 5571 5572
HEALTHCHECK --interval=10s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:5572/readyz', timeout=4)"]
ENTRYPOINT ["grbf"]
CMD ["serve"]
