FROM python:3.14-slim
COPY . /source
RUN pip install --no-cache-dir /source && rm -r /source
RUN useradd --uid 10001 --no-create-home grbf && install -d -o grbf -m 700 /var/lib/grbf
USER 10001
# The kernels are compiled for the processor that runs them, so their cache lives in the volume.
ENV GRBF_STATE=/var/lib/grbf/state NUMBA_CACHE_DIR=/var/lib/grbf/kernels GRBF_LOG_FORMAT=json
# So that `docker exec CONTAINER grbf ...` is an operator, also where the root is read-only.
ENV GRBF_TOKEN_DIR=/var/lib/grbf/tokens
VOLUME /var/lib/grbf
EXPOSE 5570 5571 5572
# A daemon that listens on the container's loopback alone can be reached by nobody, so that is not healthy.
HEALTHCHECK --interval=10s --start-period=120s \
    CMD ["python", "-c", "import socket as s, urllib.request as u; s.create_connection((s.gethostname(), 5570), 2); u.urlopen('http://127.0.0.1:5572/readyz', timeout=4)"]
ENTRYPOINT ["grbf"]
# Whoever can reach the container is a sensor. Publish its ports beyond 127.0.0.1 only with --curve.
CMD ["serve", "--bind", "0.0.0.0", "--trusted-sensors", "--http-bind", "0.0.0.0"]
