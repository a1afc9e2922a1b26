# From the repository's root: docker build --file docker/Dockerfile --tag leveret .

# Any Debian-based image with Python 3.11 or later, and its venv module.
ARG BASE=docker.io/library/python:3.13-slim

FROM $BASE AS build
# The official Python images have their headers already; Debian's own Python does not.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
        $(test -e /usr/bin/python3 && echo python3-dev)
RUN python3 -m venv /opt/leveret
WORKDIR /source
COPY pyproject.toml setup.py README.md ./
COPY protocol protocol
COPY storage storage
COPY broker broker
ARG MYPYC_OPT_LEVEL=3
# Behind a mirror: --secret id=pip-conf,src=pip.conf --secret id=ca-bundle,src=bundle.crt
RUN --mount=type=secret,id=pip-conf,target=/etc/pip.conf \
    --mount=type=secret,id=ca-bundle \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle; fi \
    && /opt/leveret/bin/pip install --no-cache-dir '.[oauth]' \
    && /opt/leveret/bin/python -c 'import leveret.compiled__mypyc' \
    && /opt/leveret/bin/pip uninstall --yes pip setuptools
# pcre2's wheel also installs its sources, manuals and tools.
RUN cd /opt/leveret && rm -rf src share include bin/pcre2* lib*/libpcre2*

FROM $BASE
# The ids and paths are those of RabbitMQ's image, so that its volumes and mounts fit.
RUN groupadd --non-unique --gid 999 leveret \
    && useradd --non-unique --system --uid 999 --gid 999 --home-dir /var/lib/rabbitmq leveret \
    && install --directory --owner 999 --group 999 /etc/rabbitmq /etc/rabbitmq/conf.d \
    && install --directory --owner 999 --group 999 --mode 1777 \
        /var/lib/rabbitmq /var/lib/rabbitmq/mnesia /run/leveret
COPY --from=build /opt/leveret /opt/leveret
COPY docker/bin /usr/local/bin
RUN for name in leveret rabbitmqctl rabbitmq-diagnostics; do \
        ln --symbolic /opt/leveret/bin/leveret /usr/local/bin/$name; \
    done
ENV LEVERET_RABBITMQ_DIR=/etc/rabbitmq
# Not in the data folder: a folder shared from a Mac or Windows host cannot hold a socket.
ENV LEVERET_CONTROL_SOCKET=/run/leveret/control.sock
USER 999:999
VOLUME /var/lib/rabbitmq
EXPOSE 5671 5672 15672 15692
HEALTHCHECK --interval=5s --timeout=10s --start-period=60s CMD ["leveret", "ping"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["leveret", "serve"]
